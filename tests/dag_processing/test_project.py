"""What lies around a team's DAG files: .airflowignore, plugins and airflow.cfg."""

from tests.support.server import until

PLUGIN = """
from airflow.plugins_manager import AirflowPlugin

WORD = "%s"

def shout(text):
    return text.upper()

class Team(AirflowPlugin):
    name = "team"
    macros = [shout]
"""


def test_an_ignored_file_defines_no_dags_but_can_be_imported(server):
    server.write(
        "helpers/made.py", "from airflow import DAG\nWORD = 'kept'\ndag = DAG('helper', schedule=None)"
    )
    server.write(".airflowignore", "helpers/\n")
    server.start().define(
        "uses",
        """
        with DAG("uses"):
            @task
            def late():
                from helpers.made import WORD
                return WORD
            late()
        """,
    )
    assert server.run("uses") == "success"
    assert server.xcom("uses", "late") == "kept"
    assert server.dag("helper") is None
    server.write(".airflowignore", "")
    until(lambda: server.dag("helper"))


def test_plugins_can_be_imported_and_edited_while_the_server_runs(server):
    plugin = server.dags.parent / "plugins" / "words.py"
    server.start()
    plugin.parent.mkdir()
    plugin.write_text(PLUGIN % "one")
    server.write(
        "plugged.py",
        """
        from slipstream import DAG, BashOperator
        from words import WORD
        with DAG("plugged", description=WORD):
            BashOperator(task_id="t", bash_command="echo {{ macros.team.shout('%s') }}" % WORD)
        """,
    )
    for word in ("one", "two"):
        plugin.write_text(PLUGIN % word)
        until(lambda word=word: (server.dag("plugged") or {}).get("description") == word)
        assert server.run("plugged", word) == "success"
        assert server.xcom("plugged", "t", word) == word.upper()
    assert list(plugin.parent.iterdir()) == [plugin]


def test_a_teams_configuration_counts_and_can_be_read(server, tmp_path):
    lines = ["\ufeff[core]", "default_timezone = Asia/Seoul", "executor = CeleryExecutor", "[scheduler]"]
    lines += ["catchup_by_default = False", "[team]", "rows = 5", "share = 50%%", "on = True"]
    (tmp_path / "airflow.cfg").write_bytes("\r\n".join(lines).encode())
    server.start(AIRFLOW_HOME=str(tmp_path), AIRFLOW__TEAM__ROWS="7").define(
        "configured",
        """
        with DAG("configured", schedule="@daily", start_date=datetime(2099, 1, 1)):
            pass
        with DAG("reads", schedule=None):
            @task
            def read():
                return [
                    conf.getint("team", "rows"), conf.getsection("team"), conf.has_option("team", "none"),
                    conf.getfloat("team", "none", fallback=1.5), conf.getboolean("operators", "default_deferrable"),
                    conf.get("core", "dags_folder"), conf.get("webserver", "base_url"), get_airflow_home(),
                ]
            read()
        """,
        "from airflow import DAG\nfrom airflow.decorators import task\nfrom airflow.configuration import conf, get_airflow_home\n",
    )
    details = server.dag("configured")
    assert (details["timezone"], details["catchup"]) == ("Asia/Seoul", False)
    assert server.run("reads") == "success"
    assert server.xcom("reads", "read") == [
        *(7, {"on": True, "rows": 7, "share": "50%"}, False, 1.5, False),
        *(str(server.dags), f"http://127.0.0.1:{server.port}", str(tmp_path)),
    ]
    assert '"ignored":"core.executor team.rows' in server.output.read_text().replace('": "', '":"')
