"""Email, notifiers and deadlines."""

_EMAIL = "build_mime_message get_email_address_list send_email_smtp send_mime_email"
_DEADLINES = "AsyncCallback DeadlineAlert DeadlineReference SyncCallback"

EXPORTS = {
    "alerts.deadlines": _DEADLINES,
    "alerts.email": "send_email",
    "alerts.notifier": "BaseNotifier",
    "operators.email": "EmailOperator",
}
NOT_NATIVE = {"alerts.email": _EMAIL}

OFFERS = {
    "notifications.basenotifier": "BaseNotifier",
    "operators.email": "EmailOperator",
    "operators.email_operator": "EmailOperator",
    "sdk": f"BaseNotifier {_DEADLINES}",
    "sdk.bases.notifier": "BaseNotifier",
    "sdk.definitions.callback": "AsyncCallback SyncCallback",
    "sdk.definitions.deadline": _DEADLINES,
    "utils.email": f"send_email {_EMAIL}",
}

ONLY_IN_AIRFLOW2 = ("airflow.operators.email_operator",)
