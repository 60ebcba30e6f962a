"""Sensors, triggers, and the operators that wait for other runs, people or interpreters."""

_EVENTS = "TriggerEvent TaskSuccessEvent TaskFailedEvent TaskSkippedEvent"

HOMES = {"triggers.base": f"BaseTrigger BaseEventTrigger {_EVENTS}"}
NOT_NATIVE = {"triggers.base": "BaseTaskEndEvent StartTriggerArgs"}
RENAMED: dict[str, tuple[str, str]] = {}
OFFERS = {"triggers.base": f"BaseTrigger BaseEventTrigger BaseTaskEndEvent StartTriggerArgs {_EVENTS}"}
MIRRORS: dict[str, str] = {}
ONLY_IN_AIRFLOW2: tuple[str, ...] = ()
ONLY_IN_AIRFLOW3: tuple[str, ...] = ()
