# mypy: disable-error-code="import-not-found, import-untyped, misc"
"""SlackWebhookOperator, with the arguments that it had when it was based on the HTTP operator."""

from typing import Any

from airflow.providers.slack.operators import slack_webhook

from slipstream.sdk.hooks import BaseHook


class SlackWebhookOperator(slack_webhook.SlackWebhookOperator):
    def __init__(
        self,
        *,
        slack_webhook_conn_id: str | None = None,
        http_conn_id: str = "slack_default",
        webhook_token: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(slack_webhook_conn_id=slack_webhook_conn_id or http_conn_id, **kwargs)
        self.webhook_token = webhook_token

    def execute(self, context: Any) -> None:
        # Files pass the connection's own password here. Any other token would be ignored by the provider.
        conn_id = self.slack_webhook_conn_id
        if self.webhook_token and self.webhook_token != BaseHook.get_connection(conn_id).password:
            raise ValueError(f"store webhook_token as the password of the connection {conn_id!r}")
        super().execute(context)
