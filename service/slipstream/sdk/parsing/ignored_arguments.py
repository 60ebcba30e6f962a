"""Arguments of Airflow's DAG that have no effect here."""

from slipstream.core.dag.dialects import Dialect

# For each argument: the version of Airflow that alone has it, if any, and whether ignoring it could change a
# result.
IGNORED_ARGUMENTS: dict[str, tuple[Dialect | None, bool]] = {
    "access_control": (None, False),
    "owner_links": (None, False),
    "default_view": (Dialect.AIRFLOW2, False),
    "orientation": (Dialect.AIRFLOW2, False),
    "full_filepath": (Dialect.AIRFLOW2, False),
    "disable_bundle_versioning": (Dialect.AIRFLOW3, False),
    "rerun_with_latest_version": (Dialect.AIRFLOW3, False),
    "allowed_run_types": (Dialect.AIRFLOW3, True),
}
