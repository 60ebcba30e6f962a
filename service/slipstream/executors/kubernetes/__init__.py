"""Runs each attempt in a Pod of its own."""

from slipstream.executors.kubernetes.executor import KubernetesExecutor

__all__ = ["KubernetesExecutor"]
