"""SmoothOperator, a joke in the standard provider that some teams use as a placeholder."""

from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.runtime.context import Context


class SmoothOperator(BaseOperator):
    """Logs a link to a song."""

    ui_color = "#e8f7e4"
    yt_link = "https://www.youtube.com/watch?v=4TYv2PhG89A"

    def execute(self, context: Context) -> None:
        self.log.info("Enjoy Sade - Smooth Operator: %s", self.yt_link)
