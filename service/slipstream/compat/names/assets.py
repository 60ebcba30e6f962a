"""Assets, alerts, email, the calendar's branches, object storage, and Airflow's models."""

HOMES = {
    "assets.decorators": "asset",
    "assets.definitions": "Asset AssetAlias AssetAll AssetAny Dataset",
    "assets.events": "Metadata",
    "assets.scheduling": "AssetOrTimeSchedule",
    "assets.watchers": "AssetWatcher",
    "deadlines": "AsyncCallback DeadlineAlert DeadlineReference SyncCallback",
    "email": "send_email",
    "notifier": "BaseNotifier",
    "operators.calendar": "BranchDateTimeOperator BranchDayOfWeekOperator WeekDay",
    "operators.email": "EmailOperator",
}

_EMAIL = "build_mime_message get_email_address_list send_email_smtp send_mime_email"
_TABLES = (
    "DagPickle DagTag DagWarning Log Pool RenderedTaskInstanceFields SlaMiss TaskFail TaskReschedule Trigger"
)
_REFERENCES = "AssetNameRef AssetRef AssetUriRef BaseAsset Model"
_ACCESSORS = "InletEventsAccessors OutletEventAccessor OutletEventAccessors"

NOT_NATIVE = {
    "assets.definitions": f"AssetAccessControl {_REFERENCES}",
    "assets.events": f"{_ACCESSORS} TriggeringAssetEventsAccessor",
    "assets.history": "AssetEvent",
    "assets.scheduling": "AssetTriggeredTimetable DatasetOrTimeSchedule DatasetTriggeredTimetable",
    "email": _EMAIL,
    "models": "get_last_dagrun DagModel",
    "operators.smooth": "SmoothOperator",
    "orm": f"{_TABLES} AssetEventModel AssetModel BaseJob DatasetEvent DatasetModel Job NEW_SESSION"
    " ParseImportError SerializedDagModel Session provide_session",
    "storage": "ObjectStoragePath",  # not among the exports, as it needs an optional library
    "xcom_model": "XCom",
}

_DATASETS = "Dataset DatasetAlias=AssetAlias DatasetAll=AssetAll DatasetAny=AssetAny BaseDataset=BaseAsset"
_ASSETS = "Asset AssetAlias AssetAll AssetAny AssetWatcher AssetAccessControl"
_SESSIONS = "NEW_SESSION create_session=Session provide_session"
_OPERATORS = {
    "datetime": "BranchDateTimeOperator",
    "smooth": "SmoothOperator",
    "weekday": "BranchDayOfWeekOperator",
}

OFFERS = {
    "": "Asset Dataset",
    "datasets": _DATASETS,
    "datasets.metadata": "Metadata",
    "io.path": "ObjectStoragePath",
    "jobs.base_job": "BaseJob",
    "jobs.job": "Job",
    "models": f"{_TABLES} DagModel ImportError=ParseImportError XCom",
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
    "models.taskreschedule": "TaskReschedule",
    "models.trigger": "Trigger",
    "models.xcom": "XCom BaseXCom=XCom XComModel=XCom",
    "notifications.basenotifier": "BaseNotifier",
    **{f"operators.{module}": names for module, names in _OPERATORS.items()},
    "operators.email": "EmailOperator",
    "operators.email_operator": "EmailOperator",
    **{f"providers.standard.operators.{module}": names for module, names in _OPERATORS.items()},
    "providers.standard.utils.weekday": "WeekDay",
    "sdk": f"{_ASSETS} asset Metadata AssetOrTimeSchedule BaseNotifier ObjectStoragePath"
    " AsyncCallback DeadlineAlert DeadlineReference SyncCallback",
    "sdk.bases.notifier": "BaseNotifier",
    "sdk.definitions.asset": f"{_ASSETS} {_REFERENCES} Dataset",
    "sdk.definitions.asset.decorators": "asset",
    "sdk.definitions.asset.metadata": "Metadata",
    "sdk.definitions.callback": "AsyncCallback SyncCallback",
    "sdk.definitions.deadline": "AsyncCallback DeadlineAlert DeadlineReference SyncCallback",
    "sdk.definitions.timetables.assets": "AssetOrTimeSchedule AssetTriggeredTimetable",
    "sdk.execution_time.comms": "AssetEventDagRunReferenceResult=AssetEvent AssetEventResult=AssetEvent",
    "sdk.execution_time.context": f"{_ACCESSORS} TriggeringAssetEventsAccessor",
    "sdk.execution_time.xcom": "XCom",
    "sdk.io": "ObjectStoragePath",
    "sdk.io.path": "ObjectStoragePath",
    "timetables.assets": "AssetOrTimeSchedule",
    "timetables.datasets": "DatasetOrTimeSchedule",
    "timetables.simple": "AssetTriggeredTimetable DatasetTriggeredTimetable",
    "utils.context": _ACCESSORS,
    "utils.db": _SESSIONS,
    "utils.email": f"send_email {_EMAIL}",
    "utils.session": _SESSIONS,
    "utils.weekday": "WeekDay",
}

MIRRORS = {"airflow.settings": "slipstream.sdk.settings"}

ONLY_IN_AIRFLOW2 = (
    "airflow.models.SlaMiss",
    "airflow.models.TaskFail",
    "airflow.models.dataset",
    "airflow.models.slamiss",
    "airflow.models.taskfail",
    "airflow.operators.email_operator",
)
ONLY_IN_AIRFLOW3 = ("airflow.Asset", "airflow.models.asset")
