from collections import namedtuple

import jinja2
import pytest

from slipstream import DAG, BaseOperator, literal

Pair = namedtuple("Pair", "left right")


class Echo(BaseOperator):
    template_fields = ("value",)
    template_ext = (".sql",)

    def __init__(self, value, **kwargs):
        super().__init__(task_id="echo", **kwargs)
        self.value = value

    def execute(self, context):
        return getattr(self.value, "text", self.value)


class Box:
    template_fields = ("text",)

    def __init__(self, text):
        self.text = text


def echoing(value, folder="", **arguments):
    with DAG("d", **arguments) as dag:
        Echo(value=value)
    dag.fileloc = f"{folder}/dag.py"
    return dag


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("{{ ds }} {{ ts_nodash_with_tz }} {{ yesterday_ds }}", "2024-03-10 20240310T063000+0000 2024-03-09"),
        ("{{ logical_date }} {{ logical_date.add(days=1) | ds }}", "2024-03-10 06:30:00+00:00 2024-03-11"),
        ("{{ macros.ds_format(macros.ds_add(ds, -10), '%Y-%m-%d', '%d/%m') }}", "29/02"),
        ("{{ (logical_date + macros.dateutil.relativedelta.relativedelta(day=31)) | ds }}", "2024-03-31"),
        ("{% set seen = [] %}{% do seen.append(run_id) %}{{ seen }}", "['run']"),
        ({"{{ ds }}": [("{{ run_id }}", {"{{ run_id }}"}), 5]}, {"{{ ds }}": [("run", {"run"}), 5]}),
        (Pair("{{ run_id }}", literal("{{ run_id }}.sql")), ("run", "{{ run_id }}.sql")),
        (Box("{{ run_id }}"), "run"),
    ],
)
def test_fields_are_rendered_at_any_depth(rig, value, expected):
    assert rig.result(echoing(value), "echo") == expected
    assert rig.calls == []


@pytest.mark.parametrize("text", ["", "a", "a\n", "a\n\n", "a\r\nb\r", "{ a }", "a\u2028b\x0c", "# a\n"])
def test_text_without_markup_comes_out_as_jinja_would_give_it(rig, text):
    assert rig.result(echoing(text), "echo") == jinja2.Template(text).render()


def test_conf_is_text_and_is_never_rendered(rig):
    conf = {"x": "{{ 7 * 7 }}"}
    assert (
        rig.result(echoing("{{ dag_run.conf.x }} {{ params.x }}"), "echo", conf=conf)
        == "{{ 7 * 7 }} {{ 7 * 7 }}"
    )


def test_each_try_renders_the_template_anew(rig):
    dag = echoing("{{ ti.try_number }}")
    assert [rig.result(dag, "echo", try_number=number) for number in (1, 2)] == ["1", "2"]


@pytest.mark.parametrize(
    ("arguments", "value", "expected"),
    [
        ({"user_defined_macros": {"stage": "prod", "ds": "mine"}}, "{{ stage }} {{ ds }}", "prod 2024-03-10"),
        ({"user_defined_filters": {"shout": str.upper}}, "{{ run_id | shout }}", "RUN"),
        ({"template_undefined": jinja2.Undefined}, "a{{ nothing }}b", "ab"),
        ({"jinja_environment_kwargs": {"variable_start_string": "<<"}}, "<< run_id }}", "run"),
        ({"render_template_as_native_obj": True}, ["{{ [run_id] }}", "12", "a"], [["run"], 12, "a"]),
    ],
)
def test_the_dags_templating_arguments_apply(rig, arguments, value, expected):
    assert rig.result(echoing(value, **arguments), "echo") == expected


def test_in_airflow3_a_users_macro_replaces_an_old_name(rig):
    dag = echoing("{{ next_ds }} {{ prev_ds }}", user_defined_macros={"next_ds": "shim"})
    assert rig.result(dag, "echo", dialect="airflow3") == "shim 2024-03-10"


def test_template_files_come_from_the_runs_version_along_the_search_path(rig, capsys):
    (rig.folder / "query.sql").write_text("edited since")
    rig.pinned_files = {
        f"{rig.folder}/query.sql": b"select {% include 'columns.sql' %}",
        f"{rig.folder}/shared/columns.sql": "'{{ ds }}일'".encode(),
    }
    dag = echoing("query.sql", rig.folder, template_searchpath=rig.folder / "shared")
    assert rig.result(dag, "echo") == "select '2024-03-10일'"
    assert capsys.readouterr().err.count("query.sql has changed since this run began") == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{{ nothing }}", "'nothing' is undefined"),
        ("{{ ds", "TemplateSyntaxError"),
        ("absent.sql", "add a space after it"),
        ("{{ task.__class__.__name__ }}", "SecurityError"),
    ],
)
def test_a_bad_template_fails_its_task_and_names_the_field(rig, value, message):
    error = rig.error(echoing(value, rig.folder), "echo")
    assert message in error
    assert "template field 'value'" in error
