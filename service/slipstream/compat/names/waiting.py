"""Sensors, triggers, and the operators that wait for other runs, people or interpreters."""

_EVENTS = "TriggerEvent TaskSuccessEvent TaskFailedEvent TaskSkippedEvent"
_SENSOR = "BaseSensorOperator PokeReturnValue poke_mode_only"
_EXTERNAL = "ExternalTaskSensor ExternalTaskMarker"
_DATE_TIME = "DateTimeSensor DateTimeSensorAsync"
_TIME = "TimeSensor TimeSensorAsync"
_TIME_DELTA = "TimeDeltaSensor TimeDeltaSensorAsync WaitSensor"
_TEMPORAL_TRIGGERS = "DateTimeTrigger TimeDeltaTrigger"
_FILE_TRIGGERS = "FileTrigger FileDeleteTrigger DirectoryFileDeleteTrigger"
_STATE_TRIGGERS = "WorkflowTrigger DagStateTrigger"
_HITL = "HITLOperator ApprovalOperator HITLBranchOperator HITLEntryOperator"
_VIRTUALENV = (
    "PythonVirtualenvOperator ExternalPythonOperator"
    " BranchPythonVirtualenvOperator BranchExternalPythonOperator"
)
_GROUP_ERRORS = "ExternalTaskGroupFailedError ExternalTaskGroupNotFoundError DuplicateStateError"

EXPORTS = {
    "operators.hitl": _HITL,
    "operators.trigger_dagrun": "TriggerDagRunOperator",
    "operators.virtualenv": _VIRTUALENV,
    "sensors.base": _SENSOR,
    "sensors.bash": "BashSensor",
    "sensors.external_task": _EXTERNAL,
    "sensors.filesystem": "FileSensor",
    "sensors.python": "PythonSensor",
    "sensors.temporal": f"{_DATE_TIME} {_TIME} {_TIME_DELTA} DayOfWeekSensor",
    "triggers.base": f"BaseTrigger BaseEventTrigger {_EVENTS}",
    "triggers.external_task": _STATE_TRIGGERS,
    "triggers.file": _FILE_TRIGGERS,
    "triggers.temporal": _TEMPORAL_TRIGGERS,
}
NOT_NATIVE = {
    "exceptions": "DagIsPaused",
    "operators.hitl": "request_input",
    "operators.subprocess_hook": "SubprocessHook SubprocessResult",
    "operators.trigger_dagrun": "trigger_dag XCOM_RUN_ID XCOM_LOGICAL_DATE_ISO",
    "sensors.external_task": _GROUP_ERRORS,
    "sensors.filesystem": "FSHook",
    "triggers.base": "BaseTaskEndEvent StartTriggerArgs",
}

# Below both `airflow` and `airflow.providers.standard`.
_STANDARD = {
    "hooks.filesystem": "FSHook",
    "hooks.subprocess": "SubprocessHook SubprocessResult",
    "operators.python": _VIRTUALENV,
    "operators.trigger_dagrun": "TriggerDagRunOperator DagIsPaused XCOM_RUN_ID XCOM_LOGICAL_DATE_ISO",
    "sensors.bash": "BashSensor",
    "sensors.date_time": _DATE_TIME,
    "sensors.external_task": _EXTERNAL,
    "sensors.filesystem": "FileSensor",
    "sensors.python": "PythonSensor",
    "sensors.time_delta": _TIME_DELTA,
    "sensors.weekday": "DayOfWeekSensor",
    "triggers.external_task": _STATE_TRIGGERS,
    "triggers.file": _FILE_TRIGGERS,
    "triggers.temporal": _TEMPORAL_TRIGGERS,
}
# The paths of Airflow 1.10, which Airflow 2 still has.
_OLD = {
    "api.common.experimental.trigger_dag": "trigger_dag",
    "contrib.hooks.fs_hook": "FSHook",
    "contrib.sensors.bash_sensor": "BashSensor",
    "contrib.sensors.file_sensor": "FileSensor",
    "contrib.sensors.python_sensor": "PythonSensor",
    "contrib.sensors.weekday_sensor": "DayOfWeekSensor",
    "operators.dagrun_operator": "TriggerDagRunOperator",
    "operators.python_operator": "PythonVirtualenvOperator",
    "operators.sensors": "BaseSensorOperator ExternalTaskSensor TimeSensor TimeDeltaSensor",
    "sensors.base_sensor_operator": "BaseSensorOperator",
    "sensors.date_time_sensor": "DateTimeSensor",
    "sensors.external_task_sensor": _EXTERNAL,
    "sensors.time_delta_sensor": "TimeDeltaSensor",
}
OFFERS = {
    **_OLD,
    **_STANDARD,
    **{f"providers.standard.{module}": names for module, names in _STANDARD.items()},
    "api.common.trigger_dag": "trigger_dag",
    "providers.standard.exceptions": _GROUP_ERRORS,
    "providers.standard.operators.hitl": f"{_HITL} request_input",
    "providers.standard.sensors.time": _TIME,
    "sdk": "BaseSensorOperator PokeReturnValue",
    "sdk.bases.sensor": _SENSOR,
    "sensors": "BaseSensorOperator",
    "sensors.base": _SENSOR,
    "sensors.time_sensor": _TIME,
    "triggers.base": f"BaseTrigger BaseEventTrigger BaseTaskEndEvent StartTriggerArgs {_EVENTS}",
}
ONLY_IN_AIRFLOW2 = tuple(f"airflow.{module}" for module in _OLD)
