"""DAGs, tasks, their wiring and their schedules."""

# Provider packages choose their imports by this number.
AIRFLOW_VERSION = "3.3.2"

_HELPERS = (
    "as_flattened_list as_tuple at_most_one chunks convert_camel_to_snake exactly_one is_container"
    " merge_dicts prune_dict"
)

EXPORTS = {
    "runtime.context": "Context get_current_context",
    "authoring.dag": "DAG",
    "decorators": "dag setup task task_group teardown",
    "authoring.groups": "TaskGroup",
    "exceptions": "AirflowException AirflowFailException AirflowSkipException AirflowTaskTimeout",
    "runtime.instances": "DagRun TaskInstance",
    "authoring.operator": "BaseOperator",
    "operators.bash": "BashOperator",
    "operators.branch": "BaseBranchOperator BranchPythonOperator ShortCircuitOperator SkipMixin",
    "operators.calendar": "BranchDateTimeOperator BranchDayOfWeekOperator WeekDay",
    "operators.empty": "EmptyOperator",
    "operators.latest_only": "LatestOnlyOperator",
    "operators.python": "PythonOperator",
    "params": "Param ParamsDict",
    "states": "DagRunState DagRunType State TaskInstanceState TriggerRule WeightRule",
    "templating.rendering": "literal",
    "timetables": "CronDataIntervalTimetable CronTriggerTimetable DagRunInfo DataInterval"
    " DeltaDataIntervalTimetable DeltaTriggerTimetable EventsTimetable MultipleCronTriggerTimetable"
    " TimeRestriction Timetable",
    "authoring.wiring": "EdgeModifier Label chain chain_linear cross_downstream",
    "authoring.xcom_arg": "XComArg",
}
NOT_NATIVE = {
    "basics": "AirflowPlugin ArgNotSet BaseOperatorLink LoggingMixin NOTSET XCOM_RETURN_KEY apply_defaults",
    "authoring.checks": "validate_key",
    "authoring.decorated": "DecoratedOperator get_unique_task_id",
    "decorators": "task_decorator_factory",
    "authoring.expansion": "MappedArgument",
    "helpers": f"{_HELPERS} import_string is_arg_set is_venv_installed to_boolean",
    "authoring.mapped": "MappedOperator OperatorPartial",
    "operators.branch": "BranchMixIn",
    "operators.empty": "DummyOperator",
    "operators.smooth": "SmoothOperator",
    "authoring.setup_teardown": "ContextWrapper",
    "unsupported": "SubDagOperator",
    "authoring.xcom_arg": "ConcatXComArg MapXComArg ZipXComArg",
    "operators.python": "determine_kwargs",
    "params": "DagParam",
    "scope": "DagContext TaskGroupContext",
    "templating.rendering": "LiteralValue",
    "timetables": "ContinuousTimetable NullTimetable OnceTimetable",
    "timezone": "days_ago",
}
RENAMED = {
    "__version__": (__name__, "AIRFLOW_VERSION"),
    "version": (__name__, "AIRFLOW_VERSION"),
    "AbstractOperator": ("slipstream.sdk.authoring.operator", "BaseOperator"),
    "DagStateChangeCallback": ("slipstream.sdk.basics", "Callback"),
    "DependencyMixin": ("slipstream.sdk.authoring.wiring", "Linkable"),
    "PlainXComArg": ("slipstream.sdk.authoring.xcom_arg", "XComArg"),
    "RuntimeTaskInstance": ("slipstream.sdk.runtime.instances", "TaskInstance"),
    "RuntimeTaskInstanceProtocol": ("slipstream.sdk.runtime.instances", "TaskInstance"),
    "LazyXComAccess": ("builtins", "list"),
    "TaskDecorator": ("slipstream.sdk.decorators", "TaskFunction"),
    "cron_presets": ("slipstream.core.timetables.cron", "PRESETS"),
    "datetime": ("datetime", "datetime"),
    "timedelta": ("datetime", "timedelta"),
}

_WIRING = "chain chain_linear cross_downstream"
_PYTHON = "PythonOperator BranchPythonOperator ShortCircuitOperator get_current_context"
_DECORATORS = "dag setup task task_group teardown"
_DECORATOR_BASES = "DecoratedOperator TaskDecorator get_unique_task_id task_decorator_factory"
_XCOM_ARGS = "XComArg PlainXComArg ConcatXComArg MapXComArg ZipXComArg"
_SETUP_TEARDOWN = "setup_task=setup teardown_task=teardown context_wrapper=ContextWrapper ContextWrapper"
_INTERVAL_TIMETABLES = "CronDataIntervalTimetable DeltaDataIntervalTimetable"
_TRIGGER_TIMETABLES = "CronTriggerTimetable DeltaTriggerTimetable MultipleCronTriggerTimetable"
_SIMPLE_TIMETABLES = "ContinuousTimetable NullTimetable OnceTimetable"

# Below both `airflow` and `airflow.providers.standard`.
_STANDARD = {
    "operators.bash": "BashOperator",
    "operators.branch": "BaseBranchOperator BranchMixIn",
    "operators.datetime": "BranchDateTimeOperator",
    "operators.empty": "EmptyOperator",
    "operators.latest_only": "LatestOnlyOperator",
    "operators.smooth": "SmoothOperator",
    "operators.weekday": "BranchDayOfWeekOperator",
}
OFFERS = {
    **_STANDARD,
    **{f"providers.standard.{module}": names for module, names in _STANDARD.items()},
    "": "DAG XComArg AirflowException __version__",
    "decorators": f"{_DECORATORS} TaskDecorator",
    "decorators.base": _DECORATOR_BASES,
    "decorators.setup_teardown": _SETUP_TEARDOWN,
    "models": "DAG BaseOperator BaseOperatorLink DagRun MappedOperator Operator=BaseOperator Param SkipMixin"
    " TaskInstance",
    "models.abstractoperator": "AbstractOperator",
    "models.baseoperator": f"BaseOperator BaseOperatorLink {_WIRING}",
    "models.baseoperatorlink": "BaseOperatorLink",
    "models.dag": "DAG dag DagContext DagStateChangeCallback",
    "models.dagrun": "DagRun",
    "models.expandinput": "MappedArgument",
    "models.mappedoperator": "MappedOperator OperatorPartial",
    "models.operator": "Operator=BaseOperator",
    "models.param": "Param ParamsDict DagParam",
    "models.skipmixin": "SkipMixin",
    "models.taskinstance": "TaskInstance Context",
    "models.taskmixin": "DependencyMixin",
    "models.xcom": "XCOM_RETURN_KEY LazyXComAccess LazyXComSelectSequence=LazyXComAccess",
    "models.xcom_arg": _XCOM_ARGS,
    "operators.bash_operator": "BashOperator",
    "operators.branch_operator": "BaseBranchOperator",
    "operators.dummy": "DummyOperator EmptyOperator",
    "operators.dummy_operator": "DummyOperator",
    "operators.latest_only_operator": "LatestOnlyOperator",
    "operators.python": f"{_PYTHON} is_venv_installed task",
    "operators.python_operator": _PYTHON,
    "operators.subdag": "SubDagOperator",
    "operators.subdag_operator": "SubDagOperator",
    "plugins_manager": "AirflowPlugin",
    "providers.standard.operators.python": _PYTHON,
    "providers.standard.utils.skipmixin": "SkipMixin",
    "providers.standard.utils.weekday": "WeekDay",
    "sdk": "DAG BaseOperator Context get_current_context literal Param ParamsDict XComArg Label"
    " EdgeModifier TaskInstance TaskInstanceState DagRunState TriggerRule WeightRule EventsTimetable"
    " TaskGroup BaseBranchOperator BranchMixIn SkipMixin BaseOperatorLink"
    f" {_DECORATORS} {_WIRING} {_INTERVAL_TIMETABLES} {_TRIGGER_TIMETABLES}",
    "sdk.api.datamodels._generated": "DagRunState DagRunType TaskInstanceState TriggerRule",
    "sdk.bases.branch": "BaseBranchOperator BranchMixIn",
    "sdk.bases.decorator": f"{_DECORATOR_BASES} determine_kwargs",
    "sdk.bases.operator": f"BaseOperator OperatorPartial {_WIRING}",
    "sdk.bases.operatorlink": "BaseOperatorLink",
    "sdk.bases.skipmixin": "SkipMixin",
    "sdk.definitions._internal.contextmanager": "DagContext TaskGroupContext",
    "sdk.definitions._internal.types": "NOTSET ArgNotSet is_arg_set",
    "sdk.definitions.context": "Context get_current_context",
    "sdk.definitions.dag": "DAG dag",
    "sdk.definitions.decorators": _DECORATORS,
    "sdk.definitions.decorators.setup_teardown": _SETUP_TEARDOWN,
    "sdk.definitions.edges": "EdgeModifier Label",
    "sdk.definitions.mappedoperator": "MappedOperator OperatorPartial",
    "sdk.definitions.param": "Param ParamsDict DagParam",
    "sdk.definitions.taskgroup": "TaskGroup MappedTaskGroup=TaskGroup",
    "sdk.definitions.template": "literal",
    "sdk.definitions.timetables.events": "EventsTimetable",
    "sdk.definitions.timetables.interval": _INTERVAL_TIMETABLES,
    "sdk.definitions.timetables.simple": _SIMPLE_TIMETABLES,
    "sdk.definitions.timetables.trigger": _TRIGGER_TIMETABLES,
    "sdk.definitions.xcom_arg": _XCOM_ARGS,
    "sdk.execution_time.task_runner": "RuntimeTaskInstance",
    "sdk.types": "RuntimeTaskInstanceProtocol",
    "task.trigger_rule": "TriggerRule",
    "task.weight_rule": "WeightRule",
    "template.templater": "LiteralValue",
    "timetables.base": "DagRunInfo DataInterval TimeRestriction Timetable",
    "timetables.events": "EventsTimetable",
    "timetables.interval": _INTERVAL_TIMETABLES,
    "timetables.simple": _SIMPLE_TIMETABLES,
    "timetables.trigger": _TRIGGER_TIMETABLES,
    "utils.context": "Context",
    "utils.dates": "cron_presets days_ago datetime timedelta",
    "utils.decorators": "apply_defaults",
    "utils.edgemodifier": "EdgeModifier Label",
    "utils.helpers": f"chain cross_downstream validate_key {_HELPERS}",
    "utils.log.logging_mixin": "LoggingMixin",
    "utils.module_loading": "import_string",
    "utils.operator_helpers": "determine_kwargs",
    "utils.state": "State DagRunState TaskInstanceState",
    "utils.strings": "to_boolean",
    "utils.task_group": "TaskGroup TaskGroupContext MappedTaskGroup=TaskGroup",
    "utils.template": "literal",
    "utils.trigger_rule": "TriggerRule",
    "utils.types": "DagRunType NOTSET ArgNotSet",
    "utils.weekday": "WeekDay",
    "utils.weight_rule": "WeightRule",
    "utils.xcom": "XCOM_RETURN_KEY",
    "version": "version",
}

MIRRORS = {
    "airflow.exceptions": "slipstream.sdk.exceptions",
    "airflow.sdk.exceptions": "slipstream.sdk.exceptions",
    "airflow.providers.standard.exceptions": "slipstream.sdk.exceptions",
    "airflow.macros": "slipstream.sdk.macros",
    "airflow.sdk.macros": "slipstream.sdk.macros",
    "airflow.sdk.execution_time.macros": "slipstream.sdk.macros",
    "airflow.utils.timezone": "slipstream.sdk.timezone",
    "airflow.sdk.timezone": "slipstream.sdk.timezone",
}

ONLY_IN_AIRFLOW2 = (
    "airflow.contrib",
    "airflow.datasets",
    "airflow.hooks.base_hook",
    "airflow.operators.bash_operator",
    "airflow.operators.dummy",
    "airflow.operators.dummy_operator",
    "airflow.operators.latest_only_operator",
    "airflow.operators.python_operator",
    "airflow.operators.subdag",
    "airflow.operators.subdag_operator",
    "airflow.timetables.datasets",
    "airflow.utils.dates.days_ago",
    "airflow.utils.decorators.apply_defaults",
    "airflow.utils.helpers.chain",
    "airflow.utils.helpers.cross_downstream",
)
ONLY_IN_AIRFLOW3 = (
    "airflow.task.trigger_rule",
    "airflow.task.weight_rule",
    "airflow.timetables.assets",
    "airflow.providers.standard",  # it can be installed beside Airflow 2, so Airflow 2's names outweigh it
)
