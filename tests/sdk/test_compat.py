"""The `airflow.*` imports, and the dialect that they show."""

import sys
from importlib import import_module

import pytest

import slipstream
from slipstream import compat
from slipstream.compat.dialect_inference import shown
from slipstream.compat.name_table import MIRRORS, OFFERS


def test_every_name_in_the_table_imports_and_is_the_native_object(rig):
    for module in sorted({*OFFERS, *MIRRORS} - {"airflow.utils.yaml"}):  # PyYAML comes with providers
        names = {}
        exec(f"from {module} import *", names)
        assert names.keys() > {name for name in OFFERS.get(module, ()) if name[0] != "_"}
        for name, ours in OFFERS.get(module, {}).items():
            assert ours not in slipstream.__all__ or names[name] is getattr(slipstream, ours)


def test_modules_are_reached_as_attributes_of_the_package(rig):
    airflow = import_module("airflow")
    assert airflow.utils.dates.days_ago(1).time().isoformat() == "00:00:00"
    assert airflow.macros.ds_add("2024-03-01", -1) == "2024-02-29"
    assert airflow.utils.timezone.datetime(2024, 1, 1).isoformat() == "2024-01-01T00:00:00+00:00"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("from airflow.models import Nothing", "airflow.models.Nothing is not supported by Slipstream"),
        ("from airflow.listeners import hookimpl", "airflow.listeners is not supported by Slipstream"),
        ("from airflow.providers.acme.hooks import X", "`slipstream providers add acme`"),
        ("import airflow.providers.microsoft.acme.hooks", "`slipstream providers add microsoft.acme`"),
        ("from airflow.providers.apache import acme", "`slipstream providers add apache.acme`"),
    ],
)
def test_a_missing_name_is_an_import_error_that_names_it(rig, statement, message):
    with pytest.raises(ImportError, match=message):
        exec(statement)


def test_an_installed_airflow_is_passed_over_but_its_providers_are_found(rig, monkeypatch):
    provider = rig.folder / "airflow/providers/acme"
    provider.mkdir(parents=True)
    (rig.folder / "airflow/__init__.py").write_text("raise SystemExit('the real Airflow')")
    (provider / "__init__.py").write_text("from airflow.sdk import BaseOperator")
    monkeypatch.syspath_prepend(rig.folder)
    assert import_module("airflow.providers.acme").BaseOperator is slipstream.BaseOperator


def test_installing_twice_adds_one_hook(rig):
    before = list(sys.meta_path)
    compat.install()
    assert sys.meta_path == before


@pytest.mark.parametrize(
    ("sources", "dialect"),
    [
        (["from airflow import DAG\nfrom airflow.operators.bash import BashOperator"], None),
        (["from airflow import DAG  # not airflow.sdk"], None),
        (["from slipstream import dag\nfrom airflow.sdk import task"], "native"),
        (["import slipstream as s\ns.DAG('d')"], "native"),
        (["from slipstream import task\nfrom airflow import DAG"], None),
        (["import factory", "from slipstream import DAG"], "native"),
        (["from airflow import DAG", "from slipstream import DAG"], None),
        (["from airflow.operators.dummy import DummyOperator", "from airflow import sdk"], "airflow3"),
        (["from airflow.operators import python_operator"], "airflow2"),
        (["import airflow\nairflow.utils.dates.days_ago(1)"], "airflow2"),
        (["from airflow.utils import dates as d\nd.days_ago(1)"], "airflow2"),
        (["from airflow.providers.standard.operators.bash import BashOperator"], "airflow3"),
        (["if typing.TYPE_CHECKING:\n    from airflow.sdk import Context"], None),
    ],
)
def test_imports_show_a_dialect(sources, dialect):
    choice = shown([source.encode() for source in sources])
    assert (choice and choice.dialect) == dialect


@pytest.mark.parametrize(
    ("imports", "dag_arguments", "task_arguments", "dialect", "reason"),
    [
        ("slipstream", "dialect='airflow3'", "", "airflow3", "its dialect argument says so"),
        ("slipstream", "schedule_interval=None", "", "native", "it imports DAG from slipstream"),
        ("airflow.sdk", "schedule_interval=None", "", "airflow3", "it imports airflow.sdk"),
        ("airflow", "schedule_interval=None", "", "airflow2", "it has the argument schedule_interval"),
        ("airflow", "", "provide_context=True", "airflow2", "a task uses provide_context"),
        ("airflow", "", "trigger_rule='dummy'", "airflow2", "a task uses the trigger rule dummy"),
        (
            "airflow",
            "default_args={'provide_context': 1}",
            "",
            "airflow3",
            "it imports airflow.providers.standard",
        ),
    ],
)
def test_arguments_and_imports_decide_in_a_fixed_order(
    rig, imports, dag_arguments, task_arguments, dialect, reason
):
    (spec,) = rig.specs(f"""
        from {imports} import DAG
        from airflow.providers.standard.operators.python import PythonOperator
        with DAG("d", {dag_arguments}):
            PythonOperator(task_id="t", python_callable=print, {task_arguments})
    """)
    assert (spec.dialect.dialect, spec.dialect.reason) == (dialect, reason)
    assert spec.dialect_declared == dag_arguments.startswith("dialect")
