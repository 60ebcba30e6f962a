"""The functions of Airflow's that test suites call."""

from slipstream.sdk.authoring.dag import DAG


def check_cycle(dag: DAG) -> None:
    dag.check_cycle()


def prepare_database(*_args: object, **_kwargs: object) -> None:
    """`initdb` and `upgradedb`. Nothing needs preparing: each `dag.test()` makes a database of its own."""
    from slipstream.sdk.local_run.dag_test import outside_a_run

    outside_a_run("setting up Airflow's database")


def resetdb(*_args: object, **_kwargs: object) -> None:
    """Forget the variables that have been set."""
    from slipstream.sdk.local_run.dag_test import outside_a_run

    outside_a_run("resetdb").secrets.clear()
