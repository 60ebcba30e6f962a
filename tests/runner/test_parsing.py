"""What a parse finds: DAGs or a problem, whether the file is cacheable, and what may be preloaded."""

import asyncio

from slipstream.core.timetables.schedules import Manual
from slipstream.protocol.jobs import Problem, TimetableJob
from tests.runner.rig import NOON, dag_file, new_id

BROKEN = {
    "def (": "SyntaxError: invalid syntax",
    "raise ValueError('bad row')": "ValueError: bad row",
    "import no_such_module": "ModuleNotFoundError: No module named 'no_such_module'",
    "sys.exit(2)": "it called sys.exit(2)",
    "os._exit(0)": "the process exited with code 0",
    "ctypes.string_at(0)": "the process was killed by SIGSEGV",
    "while True: pass": "it did not finish within 1 s",
    "os.system('sleep 600')": "it did not finish within 1 s",
}

CACHEABLE = [
    "from airflow.operators.bash import BashOperator as B\nwith DAG('e', schedule='0 2 * * *'):\n"
    "    B(task_id='a', bash_command='echo {{ ds }}') >> [B(task_id=t, bash_command='true') for t in 'bc']",
    "from datetime import datetime, timedelta\nSTART = datetime(2024, 1, 1) + timedelta(days=1)",
    "import pendulum\nSTART = pendulum.datetime(2024, 1, 1, tz='Asia/Seoul')",
    "X = int(os.environ.get('X', '1')) + len(os.getenv('Y', '')), os.environ['SCRATCH']",
    "from pathlib import Path\nSQL = str(Path(__file__).parent / 'sql')",
    "import logging\nlog = logging.getLogger(__name__)",
    "import dataclasses\n@dataclasses.dataclass\nclass A:\n    x: int = 1\nA(2)",
    "import enum\nclass Colour(enum.Enum):\n    RED = 1\nNAMES = [c.name.lower() for c in Colour]",
    "import collections, typing\nP = collections.namedtuple('P', 'x')\nY: typing.Optional[P] = P(1)",
    "import json\nX = json.dumps(json.loads('[1]'))",
    "import re, textwrap\nX = re.compile('a').sub('', textwrap.dedent(' a'))",
    "import random, sqlite3\ndef later():\n    return random.random()",
    "from airflow.decorators import dag, task\n@task\ndef f(x) -> dict: ...\ndag('e')(lambda: f(f(1)))()",
    "from airflow.operators.empty import EmptyOperator as E\nclass Alert: ...\n"
    "with DAG('e', default_args={'on_failure_callback': [Alert()]}, params={'a': [{1}]}): E(task_id='t')",
    "try:\n    import no_such_module\nexcept ImportError:\n    pass",
]
NOT_CACHEABLE = [
    "time.time()",
    "from datetime import datetime\ndatetime.now()",
    "import pendulum\npendulum.yesterday()",
    "from airflow.utils.dates import days_ago\ndays_ago(1)",
    "import datetime, functools\nfunctools.partial(datetime.datetime.now)()",
    "import collections\ncollections.defaultdict(time.time)[0]",
    "import random\nrandom.seed(1)",
    "import uuid\nuuid.uuid4()",
    "open(__file__).close()",
    "import io\nio.FileIO(__file__)",
    "os.path.exists('/')",
    "os.listdir('/')",
    "list(map(os.stat, ['/']))",
    "from pathlib import Path\nPath('/').is_dir()",
    "print('hello')",
    "os.environ['X'] = '1'",
    "import threading\nthreading.Thread(target=int).start()",
    "import msgspec\nmsgspec.json.Encoder()",
    "import impure_helper",
    "from pure_helper import clock\nclock()",
    "from slipstream.sdk.runtime.channel import current\ncurrent().read_file(__file__)",
]


async def parse_all(rig, files):
    for number, content in enumerate(files):
        rig.write(f"dag{number}.py", content)
    codes = await asyncio.gather(*(rig.code(file=f"dag{number}.py") for number in range(len(files))))
    return [code.program for code in codes]


async def test_a_parse_gives_the_dags_and_the_files_that_were_read(rig):
    rig.write("conf/a.json", "{}")
    parsed = await rig.parse(dag_file(top="open(os.path.dirname(__file__) + '/conf/a.json').close()"))
    assert [(dag.dag_id, [task.task_id for task in dag.tasks]) for dag in parsed.dags] == [("d", ["t"])]
    assert parsed.reads == ("conf/a.json",)
    assert (parsed.program.file, list(parsed.program.sources)) == ("dag.py", ["dag.py"])


async def test_the_servers_parse_loads_nothing_that_only_a_check_needs(rig):
    unused = "import sys\nassert not any('.inspection' in name for name in sys.modules)"
    parsed = await rig.parse(dag_file(top=unused))
    assert ([dag.dag_id for dag in parsed.dags], parsed.diagnostics) == (["d"], ())


async def test_a_broken_file_is_a_problem_with_its_cause_and_line(rig):
    for line, cause in BROKEN.items():
        seconds = 1 if "within" in cause else 30
        problem = await rig.parse(f"import ctypes, os, sys\n\n{line}\n", file="팀/dag.py", seconds=seconds)
        assert problem.cause.startswith(cause)
        assert (problem.file, problem.line) == ("팀/dag.py", 3)
        assert "slipstream/runner" not in problem.traceback
        assert "importlib" not in problem.traceback


async def test_a_problem_in_a_local_module_names_that_module_and_shows_the_last_output(rig):
    rig.write("lib/helper.py", "print('x' * 1_000_000)\nprint('last words')\nimport json\njson.loads('{')")
    problem = await rig.parse("import lib.helper")
    assert (problem.file, problem.line) == ("lib/helper.py", 4)
    assert problem.traceback.endswith("last words")
    assert len(problem.traceback) < 10_000


async def test_files_that_only_build_values_are_cacheable(rig):
    programs = await parse_all(rig, [dag_file(top=top) for top in CACHEABLE])
    assert [top for top, program in zip(CACHEABLE, programs, strict=True) if not program.cacheable] == []


async def test_files_that_read_or_change_external_state_are_not_cacheable(rig):
    rig.write("impure_helper.py", "import time\nAT = time.time()")
    rig.write("pure_helper.py", "def clock():\n    import time\n    return time.monotonic()")
    programs = await parse_all(rig, [dag_file(top=top) for top in NOT_CACHEABLE])
    assert [top for top, program in zip(NOT_CACHEABLE, programs, strict=True) if program.cacheable] == []


async def test_a_file_that_is_not_cacheable_is_executed_for_each_attempt_with_warm_libraries(rig):
    top = "WARM = 'sqlite3' in sys.modules\nimport sqlite3\nAT = time.time_ns()"
    code = await rig.code(dag_file("assert WARM\nreturn AT", top=top))
    assert "sqlite3" in code.program.preload
    first, second = [(await rig.run(code))[0].xcoms["return_value"] for _ in range(2)]
    assert first != second


async def test_the_fork_server_of_many_parses_gives_the_same_preloads_as_the_root(rig):
    tops = [
        "from airflow.sdk import task\nfrom datetime import datetime\ndatetime.now()",
        "from airflow.operators.bash import BashOperator as B\n"
        "with DAG('e'): B(task_id='a', bash_command='echo {{ macros.ds_add(ds, 1) }}')",
    ]

    async def preloads():
        return [set((await rig.parse(dag_file(top=top))).program.preload) for top in tops]

    rig.start_server()
    before = await preloads()
    for _ in range(20):
        await rig.parse(dag_file())
    assert "slipstream.sdk.decorators" in before[0]
    assert "_strptime" in before[1]
    assert await preloads() == before


async def test_a_users_timetable_answers_in_a_process_with_a_time_limit(rig):
    code = await rig.code("""
from datetime import timedelta
from airflow import DAG
from airflow.timetables.base import DataInterval, Timetable

class LastHour(Timetable):
    def infer_manual_data_interval(self, *, run_after):
        while run_after.year > 2027: pass
        return DataInterval(run_after - timedelta(hours=1), run_after)

dag = DAG("d", schedule=LastHour())
""")

    def ask(at, seconds):
        return rig.executor.ask(
            TimetableJob(id=new_id(), code=code, dag_id="d", question=Manual(at), timeout=seconds)
        )

    [tick] = (await ask(NOON, 30)).ticks
    assert (tick.start, tick.end) == (NOON.replace(hour=11), NOON)
    problem = await ask(NOON.replace(year=2028), 0.5)
    assert isinstance(problem, Problem)
    assert (problem.cause, problem.line) == ("it did not finish within 0.5 s", 8)


async def test_a_file_that_never_stops_reading_variables_runs_out_of_time(rig):
    source = "from airflow.models import Variable\nwhile True:\n    Variable.get('a', None)\n"
    assert (await rig.parse(source, seconds=0.5)).cause == "it did not finish within 0.5 s"
