"""The script that compares our objects with Airflow's tells the four verdicts apart."""

import runpy
from pathlib import Path

from slipstream.sdk.runtime import channel

SCRIPT = Path(__file__).parents[2] / "scripts/compare_members.py"


def test_it_finds_what_is_neither_served_nor_refused(rig, monkeypatch):
    monkeypatch.setattr(channel, "_channel", None)
    operator = {
        "__init__": {"retries": 0, "invented": None},
        "label": {},
        "deps": {},
        "invented": {},
        "run": {"mark_success": False, "test_mode": False, "invented": None},
    }
    objects = {"BaseOperator": operator, "DAG": {"test": {"run_conf": None}}, "context": {"invented": {}}}
    assert runpy.run_path(str(SCRIPT))["compare"]({"version": "2.11.2", "objects": objects}) == {
        "BaseOperator(retries=)": "served",
        "BaseOperator(invented=)": "missing",
        "BaseOperator.label": "served",
        "BaseOperator.deps": "refused",
        "BaseOperator.invented": "missing",
        "BaseOperator.run": "served",
        "BaseOperator.run(mark_success=)": "served",
        "BaseOperator.run(test_mode=)": "refused",
        "BaseOperator.run(invented=)": "missing",
        "DAG.test": "served",
        "DAG.test(run_conf=)": "unchecked",
        "context.invented": "missing",
    }
