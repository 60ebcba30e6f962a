"""How a task's process starts, starts others, and ends."""

import sys

import pytest
from msgspec.structs import replace

from tests.runner.rig import dag_file, result, results


async def test_in_spawn_mode_each_job_is_a_new_interpreter(rig):
    executor = rig.start_server(SLIPSTREAM_START_METHOD="spawn", PYTHONHASHSEED="random").executor
    executor._hello = replace(executor._hello, secrets=("open-sesame",))
    body = "from slipstream.sdk.runtime.masking import mask\nti.xcom_push('k', 1)\nreturn [hash('a'), WARM, mask('open-sesame')]"
    found = await results(
        rig, await rig.code(dag_file(body, top="WARM = 'sqlite3' in sys.modules\nimport sqlite3"))
    )
    assert len({seed for seed, _, _ in found}) == 3
    assert [rest for _, *rest in found] == [[False, "***"]] * 3

    job = await rig.start("tell('began'); time.sleep(600)")
    await rig.told("began")
    executor.stop(job.id, "a test")
    assert "SIGTERM" in (await rig.server.outcome(job)).error


async def test_spawn_mode_stays_in_the_environment_when_a_launcher_has_renamed_the_interpreter(rig):
    """On macOS, a framework build starts the base interpreter, and gives it that name as its first argument."""
    (rig.scratch / "sitecustomize.py").write_text("import sys\nsys.orig_argv[0] = '/nowhere/Python'")
    rig.start_server(SLIPSTREAM_START_METHOD="spawn", PYTHONPATH=str(rig.scratch))
    assert await result(rig, await rig.code(dag_file("return sys.prefix"))) == sys.prefix


async def test_joblibs_workers_can_run_a_module_that_imports_airflow(rig):
    source = "from airflow.exceptions import AirflowException\ndef name(): return AirflowException.__name__"
    rig.write("helpers.py", source)
    body = "import helpers, joblib\nreturn joblib.Parallel(n_jobs=2)([joblib.delayed(helpers.name)()])"
    assert await result(rig, await rig.code(dag_file(body))) == ["AirflowException"]


@pytest.mark.parametrize("method", [None, "fork", "forkserver", "spawn"])
async def test_a_process_pool_runs_functions_of_the_dag_file_however_it_starts(rig, method):
    rig.start_server(AIRFLOW__CORE__DAGS_FOLDER=str(rig.dags))
    rig.write("late.py", "from airflow.exceptions import AirflowException\nFACTOR = 3")
    body = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        if {method!r}:
            multiprocessing.set_start_method({method!r})
        with multiprocessing.Pool(1) as pool, ProcessPoolExecutor(1) as executor:
            return [sum(pool.map(scale, range(5))), executor.submit(scale, 1).result(), multiprocessing.get_start_method()]
    """
    top = "def scale(n):\n    import late\n    return n * late.FACTOR"
    code = await rig.code(dag_file(body, top=top), file="team a/my.dag-v1.py")
    assert await result(rig, code) == [30, 3, method or "fork"]


async def test_what_a_task_leaves_behind_cannot_keep_its_slot(rig):
    hang = "time.sleep, 600"
    bodies = {
        "thread": "import threading; threading.Thread(target=time.sleep, args=[600], name='poller').start()",
        "pool": f"import concurrent.futures as futures; futures.ThreadPoolExecutor().submit({hang})",
        "exit handler": f"import atexit; atexit.register({hang})",
        "process": "import multiprocessing as mp; mp.Process(target=time.sleep, args=[600], daemon=True).start()",
    }
    jobs = {}
    for number, (name, body) in enumerate(bodies.items()):
        code = await rig.code(dag_file(f"{body}\nreturn 1"), file=f"dag{number}.py")
        jobs[name] = rig.submit(code, execution_timeout=None if number < 2 else 1)
    for job in jobs.values():
        outcome = await rig.server.outcome(job)
        assert (outcome.state, outcome.xcoms) == ("success", {"return_value": "1"})
    assert "end with it: poller" in rig.log(jobs["thread"])


async def test_the_timeout_covers_what_comes_before_and_after_execute(rig):
    timeout = "execution_timeout=__import__('datetime').timedelta(seconds=0.2)"
    files = [
        dag_file(
            top="if os.path.exists(os.environ['SCRATCH'] + '/parsed'): time.sleep(600)", arguments=timeout
        ),
        dag_file(arguments=f"{timeout}, pre_execute=lambda *_: time.sleep(600)"),
        dag_file(arguments=f"{timeout}, post_execute=lambda *_: time.sleep(600)"),
    ]
    codes = [await rig.code(file, file=f"dag{number}.py") for number, file in enumerate(files)]
    rig.release("parsed")
    for job in [rig.submit(code, execution_timeout=0.2) for code in codes]:
        assert "ran past its execution_timeout" in (await rig.server.outcome(job)).error
