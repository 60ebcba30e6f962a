"""`@task.branch` and `@task.short_circuit`."""

from slipstream.sdk.authoring.decorated import DecoratedOperator
from slipstream.sdk.operators.branch import BranchPythonOperator, ShortCircuitOperator


class BranchTask(DecoratedOperator, BranchPythonOperator):
    custom_operator_name = "@task.branch"


class ShortCircuitTask(DecoratedOperator, ShortCircuitOperator):
    custom_operator_name = "@task.short_circuit"
