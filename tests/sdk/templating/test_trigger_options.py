"""A run's conf adds no option to a command, unless the Param allows it."""

import random
import subprocess

import pytest

DAGS = """
import shlex
from slipstream import DAG, BaseOperator, BashOperator, Param, task

class Command(BaseOperator):
    template_fields = ("command",)
    template_ext = (".sh",)
    code_fields = {"command": "shell"}

    def __init__(self, command, **kwargs):
        super().__init__(**kwargs)
        self.command = command

    def execute(self, context):
        return self.command

calls = []
macros = {
    "flag": {"full": "--full"}.__getitem__,
    "flags": lambda given: " ".join(f"--{name}" for name in given),
    "counted": lambda: calls.append(1) or len(calls),
}
with DAG("d", schedule=None, user_defined_macros=macros, params=%s):
"""
RUNS_A_COMMAND = "--checkpoint=1 --checkpoint-action=exec=id"


def load(rig, lines, params="{}"):
    return rig.load(DAGS % params + "".join(f"    {line}\n" for line in lines.split("\n")))[0]


def command(rig, template, params="{}"):
    """Its task returns the command, and does not run it. `X` stands for the conf's value."""
    return load(rig, f"Command(task_id='t', command={template!r})".replace("X", "{{ params.x }}"), params)


def assert_refused(rig, dag, conf):
    outcome = rig.attempt(dag, "t", conf=conf)
    assert (outcome.state, outcome.final) == ("failed", True), outcome
    assert "would add an option" in outcome.error
    return outcome.error


def test_tar_is_not_started_with_options_from_the_conf(rig):
    (rig.folder / "a").touch()
    dag = load(
        rig,
        f"BashOperator(task_id='t', bash_command='tar cf a.tar a {{{{ params.x }}}}', cwd='{rig.folder}')",
    )
    error = assert_refused(rig, dag, {"x": RUNS_A_COMMAND, "other": "a"})
    assert "(see 'x')" in error and "enum or pattern" in error and "--trust-trigger-text" in error
    assert not (rig.folder / "a.tar").exists()
    rig.result(dag, "t", conf={"x": "a"})
    assert (rig.folder / "a.tar").exists()


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("tar X", "-v"),
        ("tar X", "a.csv --remove-files"),
        ("tar X --dry-run", "--"),
        ("ssh X", "-4oProxyCommand=id"),
        ("curl X", "-#"),
        ("tar -x X", "-x"),
        ("tar -I gzip X", "-I id"),
        ("tar {% if false %}-I gzip{% endif %} X", "-I id"),
        ("tar --file=X", "a --all"),
        ("tar --file X", "--all"),
        ("tar {{ dag_run.conf.x }}", "--all"),
        ("tar {{ dag_run.conf.get('x', '') }}", "-x"),
        ("tar {{ ti.get_dagrun().conf['x'] }}", "--all"),
        # Quoted, by the template or by the conf.
        ("tar 'X'", "--all"),
        ('tar "X"', "--exclude=a b"),
        ("tar {{ params.x | shell_quote }}", "--exclude=a b"),
        ("tar X", r"\-\-all"),
        ("tar X", "''--all"),
        ("tar X", '$"--all"'),
        # Lists, objects and filters.
        ("tar {{ params.x | shell_quote }}", ["a", "--all"]),
        ("tar {{ params.x | join(' ') }}", ["a", "-v"]),
        ("tar {% for key in params.x %}{{ key }} {% endfor %}", {"--all": 1}),
        ("tar {{ params.x.deep[0] }}", {"deep": ["--all"]}),
        ("tar {{ params.x.split(',') | join(' ') }}", "a,-v"),
        ("tar '{{ params.x | trim | upper }}'", "  -i"),
        ("tar {{ params.x[1:] }}", "a--all"),
        ("tar {{ params.x[:10] }}", "a.csv -Iid"),
        ("tar {{ params.x[:10] }}", "--checkpoint"),
        ("tar {{ params.x[-4:] }}", "a-Iid"),
        ("tar {% if params.x | length < 5 %}X{% endif %}", "-Iid"),
        ("tar {{ params.x | reverse }}", "lla--"),
        ("{% if params.x.startswith('data') %}tar X{% endif %}", "data --data"),
        ("tar {{ macros.ds_add(params.x[:10], 1) }} X", "2024-03-10 --2024"),
        # The template has the dashes, and the conf the name.
        ("tar --X", "checkpoint-action=exec=id"),
        ("tar -X", "Iid"),
        ("tar --no-X", "recursion"),
        (
            "tar {% for k, v in params.x.items() %}--{{ k | replace('_', '-') }}={{ v }} {% endfor %}",
            {"a_b": 1},
        ),
        ("tar {{ flags(params.x) }}", ["all"]),
        ("tar {{ params.x[0] }}-{{ params.x[1] }}", ["", "v"]),
        ("tar {{ params.x[0] }}{{ params.x[1] }}", ["-", "v"]),
        ("ssh {{ params.x[0] }}{{ params.x[1] }}", ["-4", "oProxyCommand=id"]),
        # A `--` that does not apply.
        ("tar X -- a", "--all"),
        ("rm -- a; tar X", "--all"),
        ("cat -- a | tar X", "--all"),
        ("rm -- $(ls X)", "--all"),
        ("sudo -- load X", "--all"),
        ("kubectl exec pod -- load X", "--all"),
        ("npm run build -- X", "--all"),
        ("vaulted prod -- tar X", "--all"),
        ("find -- X", ". -delete"),
        ("tar -cf {{ params.x[0] }} -- {{ params.x[1] }}", ["", "--all"]),
        # Commands within commands.
        ("echo `tar X`", "--all"),
        ("bash -c 'tar X'", "a --all"),
        ('ssh host "tar X"', "--all"),
        ("bash <<EOF\ntar X\nEOF", "--all"),
        ("echo 'X' | xargs rm", "a -r"),
        ('FILE="X"\ntar "$FILE"', "--all"),
        ('export A="X"; B=$A; tar ${B}', "a --all"),
        ('tar "${FILE:-X}"', "--all"),
        ("tar ${FILE:=X}", "a --all"),
        ("for f in X; do tar $f; done", "--all"),
        (["tar", "X"], "--all"),
        # An echo whose text can reach a command.
        ("tar $(echo X)", "--all"),
        ("tar `echo X`", "--all"),
        ("echo $(tar X)", "--all"),
        ("echo X; tar X", "--all"),
        ("echo X | load", "--all"),
        ("echo X 2>&1 | load", "--all"),
        ("echo X > list; tar $(cat list)", "--all"),
        ("{ echo X; } | xargs tar", "--all"),
        ("(echo X) | xargs tar", "--all"),
        ("for a in b; do echo X; done | xargs tar", "--all"),
        ("if true; then echo X; fi > list", "--all"),
        ("xargs tar < <(echo X)", "--all"),
        ("f() { echo X; }; tar $(f)", "--all"),
        ("function f { true; echo X; }; tar $(f)", "--all"),
        ("exec > list; echo X", "--all"),
        ("echo X; tar $_", "--all"),
        ("tar $(bash -c 'echo X')", "--all"),
        ("tar $(if true; then case a in a) echo X;; esac; fi)", "--all"),
        ("tar echo X", "--all"),
    ],
)
def test_an_option_from_the_conf_is_refused(rig, template, value):
    assert_refused(rig, command(rig, template), {"x": value})


def test_an_escape_cannot_spell_a_dash(rig):
    assert "would become code" in rig.error(command(rig, "tar X"), "t", conf={"x": r"$'\x2dv'"})


@pytest.mark.parametrize(
    "value",
    [
        *(-5, -1.5, 1e-07, "-5", "-1.5", "-.5", "-1e-3", "-33.8,151.2", "-05:00", "-7d", "-1 day", "3 -4"),
        *(
            "2024-03-10",
            "2024-03-10T06:30:00-05:00",
            "eu-west-1",
            "a--b",
            "./-a",
            "a - b",
            "-",
            "a-",
            "v",
            "all",
        ),
    ],
)
def test_harmless_values_with_dashes_render(rig, value):
    dag = command(rig, "load -v --all --offset X 'X'")
    assert rig.result(dag, "t", conf={"x": value}) == f"load -v --all --offset {value} '{value}'"


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("rm -f -- X", "-r --all", None),
        ("sudo /bin/rm -- a 'X'", "-r", None),
        ("grep -v -- X a", "-v", None),
        ("./load.py -- X", "--all", None),
        ("tar -cf {{ ds }}.tar -- X", "--all", "tar -cf 2024-03-10.tar -- --all"),
        ("kubectl exec pod -- rm -- X", "-r", None),
        ("bash -c 'rm -- X'", "-r", None),
        ("load --name=X", "--all", None),
        ("load -v --name='X'", "a -v", None),
        ("load ./X", "-v", None),
        ("load -nX", "abc", None),
        ("head -X", "5", None),
        ("echo 'X'", "use --all or -v", None),
        ("echo 'X'", "- first", None),
        ("echo X", "foo -bar", None),
        ('echo "X"', "-> done", None),
        ('echo "X"', "-----BEGIN", None),
        ("set -e; ls -l | wc -l && echo -n X >&2", "foo -l", None),
        ("if test -f a; then echo X $(date -u); fi", "--all", None),
        ("echo 'X'", "--- title ---", None),
        ("cat <<EOF\nX\nEOF", "--all", None),
        ("true -v # X", "--all", None),
        ('A="X"; rm -- "$A"', "-r", None),
        ("load -v", "-v", None),
        ("load -v {{ params.x[:10] }}", "2024-03-10 -v", "load -v 2024-03-10"),
        ("load -v ${DAY:-X}", "2024-03-10", None),
        ("load {% if params.x == 'full' %}--full{% else %}--some{% endif %}", "full", "load --full"),
        ("load {% if params.x == '--full' %}--full{% endif %}", "--full", "load --full"),
        ("load {% if params.x in ['full'] %}--X{% endif %}", "full", "load --full"),
        ("load {{ flag(params.x) }}", "full", "load --full"),
        (
            "load{% for f in params.x %} --file {{ f }}{% endfor %}",
            ["file", "e"],
            "load --file file --file e",
        ),
        ("load {{ macros.ds_add(ds, params.x | int) }} -v", "-1", "load 2024-03-09 -v"),
        ("load --x X --call {{ counted() }} ", "call", "load --x call --call 1 "),
    ],
)
def test_text_that_is_no_option_and_the_templates_own_options_render(rig, template, value, expected):
    expected = expected or template.replace("X", value)
    assert rig.result(command(rig, template), "t", conf={"x": value}) == expected


@pytest.mark.parametrize(
    ("param", "allowed", "refused"),
    [
        ("'--fast'", "--fast", "--all"),
        ("Param('', enum=['', '-a --fast'])", "-a --fast", None),
        ("Param('', anyOf=[{'const': '--fast'}, {'maxLength': 5}])", "--fast", "--all"),
        ("Param('-a', pattern='^-[a-z]( -[a-z])*$')", "-b -c", None),
        ("Param('--level=1', pattern='^--level=')", "--level=3", "--level=3 --all"),
        (r"Param('a.csv', pattern=r'\.csv$')", "b.csv", "--all b.csv"),
        ("Param('a', pattern='[a-z]+')", "b", "--all"),
        ("Param([], type='array', items={'enum': ['-a', '-b']})", ["-b", "-a"], None),
        ("Param([], type='array', items={'pattern': '^--[a-z]+'})", ["--a", "--b"], ["--a --b"]),
        ("Param({}, properties={'a': {'pattern': '^-.$'}})", {"a": "-v"}, {"a": "-v", "b": "-v"}),
    ],
)
def test_a_param_can_allow_options(rig, param, allowed, refused):
    template = (
        "{% set x = dag_run.conf.x %}"
        "load {{ x if x is string else (x.values() if x is mapping else x) | join(' ') }}"
    )
    dag = command(rig, template + " {{ params.y }}", f"{{'x': {param}, 'y': ''}}")
    assert rig.result(dag, "t", conf={"x": allowed}).startswith("load ")
    assert "(see 'y')" in assert_refused(rig, dag, {"x": allowed, "y": "--fast"})
    if refused:
        assert_refused(rig, dag, {"x": refused})


def test_a_pattern_allows_options_but_no_code(rig):
    dag = command(rig, "load --X", "{'x': Param('a', pattern='.*')}")
    assert rig.result(dag, "t", conf={"x": "all"}) == "load --all"
    assert "would become code" in rig.error(dag, "t", conf={"x": "all; id"})


def test_a_template_file_is_checked(rig):
    (rig.folder / "load.sh").write_text("tar -cf {{ params.to }} -- {{ params.x }}")
    dag = command(rig, "load.sh")
    assert rig.result(dag, "t", conf={"to": "a", "x": "-v"}) == "tar -cf a -- -v"
    assert_refused(rig, dag, {"to": "", "x": "-v"})


@pytest.mark.parametrize(
    ("expression", "refused", "allowed"),
    [
        ("f'true -v {x}'", RUNS_A_COMMAND, "-5"),
        ("f'true -v {x}'", "-v", "a-v"),
        ("f'true {x}'", "-''-al\"\"l", "all"),
        ("'true ' + shlex.quote(x.lower())", "--ALL", "a --all"),
        ("'true ' + x.split(',')[1]", "a,-v", "-v,a"),
        ("f'true --{x}' if x != 'full' else 'true --full'", "all", "full"),
        ("f'true -v {x} -- {x}' if 'a' in x else f'true -v -- {x}'", "-a", "-v"),
        ("'true {{ params.x }}'", "--all", "all"),
        ("f'echo -n a; true {x}'", "-n", "n"),
        ("f'echo {x}' if 'foo' in x else f'true {x}'", "-bar", "foo -bar"),
    ],
)
def test_a_bash_function_cannot_paste_an_option(rig, expression, refused, allowed):
    dag = load(rig, f"@task.bash\ndef t(x):\n    return {expression}\nt('{{{{ params.x }}}}')")
    assert_refused(rig, dag, {"x": refused})
    assert rig.attempt(dag, "t", conf={"x": allowed}).state == "success"


@pytest.mark.parametrize("use", ["f'true -v {first}'", "first"])
def test_an_option_is_recognised_in_an_xcom(rig, use):
    dag = load(
        rig,
        "first = task(lambda params: 'true --own ' + params['x'].split(',')[0], task_id='first')()\n"
        f"BashOperator(task_id='t', bash_command={use})",
    )
    rig.result(dag, "first", conf=(conf := {"x": "-r,a"}))
    assert_refused(rig, dag, conf)
    rig.result(dag, "first", conf=(conf := {"x": "own,-r"}))
    assert rig.attempt(dag, "t", conf=conf).state == "success"


def test_no_mix_of_dashes_and_quotes_gives_bash_an_option(rig):
    pieces = [*"--- '\"\\$v,", "''", '""', "\\\n", "\\x2d", "{", "}", "all"]
    chance, states = random.Random(16), set()
    for place in ("X", "'X'", '"X"', "$'X'", "XX", "{{ params.x | shell_quote }}"):
        dag = command(rig, r"printf '%s\0' " + place)
        for _ in range(120):
            value = "".join(chance.choices(pieces, k=chance.randint(1, 5)))
            outcome = rig.attempt(dag, "t", conf={"x": value})
            states.add(outcome.state)
            if outcome.state == "success":
                script = rig.result(dag, "t", conf={"x": value})
                words = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split(
                    "\0"
                )
                options = [word for word in words if word[:1] == "-" and word.lstrip("-")[:1].isalpha()]
                assert not options and "--" not in words, (place, value)
    assert states == {"success", "failed"}
