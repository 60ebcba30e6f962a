"""A job runs the version of the code that it is pinned to, whatever the folder holds by then."""

import shutil

import pytest

from tests.runner.rig import dag_file

MODULES = {
    "helper.py": "WORD = 'a'",
    "package/__init__.py": "from .inner import WORD",
    "package/inner.py": "WORD = 'b'",
    "namespace/deep/module.py": "WORD = 'c'",
    "lib/added.py": "WORD = 'd'",
    "late.py": "WORD = 'e'",
    "namespace/later.py": "from .deep.module import WORD as c\nWORD = c + 'f'",
}
IMPORTS = """
import helper, package, namespace.deep.module
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "x", "..", "lib"))
import added
"""
USES_THEM = """
    import late
    from namespace import later
    modules = [helper, package, namespace.deep.module, added, late, later]
    print("".join(module.WORD for module in modules), __file__, late.__file__)
"""


@pytest.mark.parametrize("impurity", ["", "time.time()"], ids=["cacheable", "not cacheable"])
async def test_local_modules_load_as_pinned_after_the_folder_has_changed_or_gone(rig, impurity):
    for name, content in MODULES.items():
        rig.write(name, content)
    code = await rig.code(dag_file(USES_THEM, top=IMPORTS + impurity))
    assert code.program.cacheable == (not impurity)
    assert set(code.program.sources) == {"dag.py", *MODULES} - {"late.py", "namespace/later.py"}
    expected = f"abcdecf {rig.dags}/dag.py {rig.dags}/late.py"
    for name in ("dag.py", *MODULES):
        rig.write(name, "raise RuntimeError('edited')")
    assert expected in (await rig.run(code))[1]
    assert not list(rig.dags.rglob("__pycache__"))
    shutil.rmtree(rig.dags)
    shutil.rmtree(rig.home / "code")
    assert expected in (await rig.run(code))[1]


async def test_jobs_of_one_fork_server_each_see_their_own_snapshot(rig):
    body = """
        import late
        from slipstream.sdk.runtime.channel import current
        print(late.WORD, current().read_file(os.path.dirname(__file__) + "/script.sh"))
    """
    codes = {}
    for word in ("old", "new"):
        rig.write("late.py", f"WORD = {word!r}")
        rig.write("script.sh", word)
        codes[word] = await rig.code(dag_file(body))
    assert codes["old"].program == codes["new"].program
    for word, code in codes.items():
        assert f"{word} b'{word}'" in (await rig.run(code))[1]


async def test_tracebacks_and_getsource_show_the_pinned_text(rig):
    code = await rig.code(dag_file("import inspect; print(inspect.getsource(tell))\n1 / 0  # as it was"))
    rig.write("dag.py", "# edited\n" * 40)
    _, log = await rig.run(code)
    assert "def tell(name" in log
    assert "1 / 0  # as it was" in log


async def test_files_are_decoded_as_python_decodes_them(rig):
    source = dag_file("print('café')")
    for content in (
        source.encode("utf-8-sig"),
        source.replace("\n", "\r\n").encode(),
        f"# coding: latin-1\n{source}".encode("latin-1"),
    ):
        assert "café" in (await rig.run(await rig.code(content)))[1]


async def test_a_file_that_goes_wrong_when_executed_again_fails_the_task_by_name(rig):
    changed = "if os.path.exists(os.environ['SCRATCH'] + '/changed'):\n    "
    raising = await rig.code(dag_file(top=changed + "raise KeyError('no longer')"))
    renaming = await rig.code(dag_file(top=changed + "DAG = lambda *_, D=DAG, **k: D('other', **k)"))
    rig.release("changed")
    outcome, log = await rig.run(raising)
    assert (outcome.state, outcome.error, outcome.callbacks_done) == (
        "failed",
        "KeyError: 'no longer'",
        False,
    )
    assert "raise KeyError" in log
    assert "dag.py did not make the DAG 'd'" in (await rig.run(renaming))[0].error


async def test_code_that_the_server_no_longer_has_fails_the_task_with_that_reason(rig):
    code = await rig.code(dag_file())
    rig.blobs.clear()
    shutil.rmtree(rig.home / "code")
    assert "no such content" in (await rig.run(code))[0].error


async def test_once_fork_servers_are_many_a_file_gets_its_own_only_at_its_second_job(rig):
    async def fork_server(code):
        return (await rig.run(code))[0].xcoms["return_value"]

    codes = [await rig.code(dag_file("return os.getppid()"), file=f"dag{n}.py") for n in range(18)]
    *own, shared, also_shared = [await fork_server(code) for code in codes]
    assert len(set(own)) == 16
    assert shared == also_shared != await fork_server(codes[-1])
