"""A task that only shapes the graph."""

from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.runtime.context import Context


class EmptyOperator(BaseOperator):
    """Succeeds without a process, unless it has callbacks or hooks to run."""

    ui_color = "#e8f7e4"
    inherits_from_empty_operator = True

    def execute(self, context: Context) -> None:
        pass


DummyOperator = EmptyOperator
