"""Runs each attempt in a Pod of its own."""

from slipstream.executors.kubernetes.courier import KubernetesCourier

__all__ = ["KubernetesCourier"]
