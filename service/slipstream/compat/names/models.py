"""The tables of Airflow's database, and its sessions."""

_TABLES = (
    "DagPickle DagTag DagWarning Log Pool RenderedTaskInstanceFields SlaMiss TaskFail TaskReschedule Trigger"
)
_SESSIONS = "NEW_SESSION create_session=Session provide_session"
_MARKING = "set_dag_run_state_to_failed set_dag_run_state_to_success set_state"

NOT_NATIVE = {
    "models.dag_model": "DagModel",
    "models.edits": "clear_task_instances",
    "models.marking": _MARKING,
    "models.queries": "get_last_dagrun",
    "models.orm": f"{_TABLES} AssetEventModel AssetModel BaseJob DatasetEvent DatasetModel Job NEW_SESSION"
    " ParseImportError SerializedDagModel Session provide_session",
    "models.xcom_model": "XCom",
}

RENAMED = {"KNOWN_CONTEXT_KEYS": ("slipstream.sdk.runtime.context", "KEYS")}

OFFERS = {
    "api.common.mark_tasks": _MARKING,
    "jobs.base_job": "BaseJob",
    "jobs.job": "Job",
    "models": f"{_TABLES} DagModel ImportError=ParseImportError XCom clear_task_instances",
    "models.asset": "AssetEvent=AssetEventModel AssetModel",
    "models.dag": "DagModel DagTag get_last_dagrun",
    "models.dagwarning": "DagWarning",
    "models.dataset": "Dataset DatasetEvent DatasetModel",
    "models.errors": "ImportError=ParseImportError ParseImportError",
    "models.log": "Log",
    "models.pool": "Pool",
    "models.renderedtifields": "RenderedTaskInstanceFields",
    "models.serialized_dag": "SerializedDagModel",
    "models.slamiss": "SlaMiss",
    "models.taskfail": "TaskFail",
    "models.taskinstance": "clear_task_instances",
    "models.taskreschedule": "TaskReschedule",
    "models.trigger": "Trigger",
    "models.xcom": "XCom BaseXCom=XCom XComModel=XCom",
    "sdk.bases.decorator": "KNOWN_CONTEXT_KEYS",
    "sdk.definitions.context": "KNOWN_CONTEXT_KEYS",
    "sdk.execution_time.xcom": "XCom",
    "utils.context": "KNOWN_CONTEXT_KEYS",
    "utils.db": _SESSIONS,
    "utils.session": _SESSIONS,
}

ONLY_IN_AIRFLOW2 = (
    "airflow.models.SlaMiss",
    "airflow.models.TaskFail",
    "airflow.models.dataset",
    "airflow.models.slamiss",
    "airflow.models.taskfail",
)
ONLY_IN_AIRFLOW3 = ("airflow.models.asset",)
