"""Mapped tasks and groups: their specs, and what each instance fetches and gets."""

import pytest
from msgspec.structs import replace

from slipstream import DAG, BaseOperator, BashOperator, get_current_context, task, task_group
from slipstream.common import values
from slipstream.common.limits import MAP_LENGTH
from slipstream.core.dag.mapping import Combined, Expansion, measure, sources
from slipstream.protocol.calls import PullItem, PullXComs, Reply, XComValue
from slipstream.protocol.jobs import TaskJob
from slipstream.sdk.execution import execute
from slipstream.sdk.runtime import channel
from tests.sdk.rig import CODE, edges, run_info, spec_of, try_info


class Run:
    """Runs every instance of a DAG in order, whatever the outcomes of the earlier ones."""

    def __init__(self, dag, monkeypatch, dialect="airflow2"):
        monkeypatch.setattr(channel, "_channel", self)
        self.outcomes, self.calls = {}, []
        for spec in spec_of(dag).tasks:
            infos = [try_info(spec.task_id)]
            if spec.expansion:
                lengths = {name: len(self._items(name)) for name in sources(spec.expansion.length)}
                count = measure(spec.expansion.length, lengths)
                infos = [replace(infos[0], map_index=i, lengths=lengths, count=count) for i in range(count)]
            self.outcomes[spec.task_id] = ended = {}
            for info in infos:
                job = TaskJob(id="job", code=CODE, run=run_info(dag, dialect), task=info)
                ended[info.map_index] = execute(dag, job)[0]

    def _items(self, name):
        ended = self.outcomes[name]
        return (
            ended[-1].items if -1 in ended else [o.xcoms["return_value"] for o in ended.values() if o.xcoms]
        )

    def call(self, call):
        self.calls.append(call)
        if isinstance(call, PullItem):
            return Reply(text=self._items(call.task_id)[call.position])
        found = [
            XComValue(name, index, call.key, outcome.xcoms[call.key])
            for name in call.task_ids
            for index, outcome in self.outcomes[name].items()
            if call.key in outcome.xcoms and (call.map_indexes is None or index in call.map_indexes)
        ]
        return Reply(xcoms=tuple(reversed(found)))

    def __getitem__(self, name):
        """Each instance's value, or else its error."""
        ended = self.outcomes[name].values()
        return [o.error or values.decode(o.xcoms.get("return_value", "null")) for o in ended]


@pytest.fixture
def run(rig, monkeypatch):
    return lambda dag, *dialect: Run(dag, monkeypatch, *dialect)


@task
def give(value):
    return value


def named(name):
    return give.override(task_id=name)


def test_instances_get_every_combination_and_fetch_only_their_own_elements(run):
    @task
    def join(a, b, c, expanded_ti_count):
        return f"{a}{b}{c}/{expanded_ti_count}"

    with DAG("d") as dag:
        join.partial(c="!").expand(a=give([1, 2]), b=["x", "y"])
    assert spec_of(dag).tasks[1].expansion == Expansion("join", Combined("product", ("give", 2)))
    done = run(dag)
    assert done["join"] == ["1x!/4", "1y!/4", "2x!/4", "2y!/4"]
    assert done.calls == [PullItem(task_id="give", position=position, length=2) for position in (0, 0, 1, 1)]


@pytest.mark.parametrize(
    ("derive", "expected"),
    [
        (lambda a, b: a.map(str).map(len), [1, 2, 3]),
        (lambda a, b: a.zip(b), [(1, ("7", "v"))]),
        (lambda a, b: b.map(list).zip(a, fillvalue=None), [(["7", "v"], 1), (None, 20), (None, 300)]),
        (lambda a, b: b.concat(a, b.map(len)), [("7", "v"), 1, 20, 300, 2]),
    ],
)
def test_map_zip_and_concat_agree_whether_mapped_over_or_passed_whole(run, derive, expected):
    with DAG("d") as dag:
        derived = derive(named("a")([1, 20, 300]), named("b")({7: "v"}))
        named("each").expand(value=derived)
        named("whole")(derived)
    done = run(dag)
    assert done["each"] == done["whole"][0] == expected


def test_text_from_a_task_is_never_a_template_but_text_from_the_file_is(run):
    with DAG("d") as dag:
        commands = give(["echo '{{ '{{' }} ds }}'", "echo x.sh "]).map(str.strip)
        BashOperator.partial(task_id="received").expand(bash_command=commands)
        named("written").expand(value=["{{ ds }}"])
        named("by_kwargs").expand_kwargs(commands.map(lambda text: {"value": [text]}))
    done = run(dag)
    assert done["received"] == ["{{ ds }}", "x.sh"]
    assert done["written"] == ["2024-03-10"]
    assert done["by_kwargs"][0] == ["echo '{{ ds }}'"]


def test_any_operator_is_constructed_anew_with_its_defaults_and_later_assignments(run):
    class Scale(BaseOperator):
        def __init__(self, *, number, factor, **kwargs):
            super().__init__(**kwargs)
            self.product = number * factor

        def execute(self, context):
            assert context["task"] is context["ti"].task is self
            return [self.task_id, self.product, self.owner, sorted(self.downstream_task_ids)]

    with DAG("d", default_args={"factor": 10}) as dag:
        mapped = task_group(lambda: Scale.partial(task_id="s", retries=2).expand(number=[1]), group_id="g")()
        mapped.owner = "later"
        give(mapped.output)
    spec = spec_of(dag).tasks[0]
    assert (spec.operator, spec.retries, spec.group) == ("Scale", 2, "g")
    assert run(dag)["give"] == [[["g.s", 10, "later", ["give"]]]]


def test_expand_kwargs_refuses_to_override_partial_unless_told(run):
    with DAG("d") as dag:
        named("strict").partial(value=0).expand_kwargs([{"value": 1}])
        named("lax").partial(value=0).expand_kwargs([{"value": 1}, {}], strict=False)
        named("wrong").expand_kwargs(give([5]))
    done = run(dag)
    assert "'value' is given to both partial() and expand_kwargs()" in done["strict"][0]
    assert done["lax"] == [1, 0]
    assert "needs a list of dicts with string keys, but got 5" in done["wrong"][0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "abc", "a list or a dict, not a str"),
        (lambda: None, "a list or a dict, not None"),
        (lambda: {1}, "a list or a dict, not a set"),
        (lambda: [0] * (MAP_LENGTH + 1), "at most 100,000 elements, not 100,001"),
    ],
)
def test_a_producer_of_what_cannot_be_mapped_over_fails(rig, make, message):
    with DAG("d") as dag:
        give.expand(value=task(make, task_id="t")())
    assert message in rig.error(dag, "t")


def test_in_a_mapped_group_values_pass_by_index_and_leave_as_a_list(run):
    @task_group
    def each(value, other):
        return named("second")([named("first")(value), other])

    with DAG("d") as dag:
        named("after")(each.partial(other=0).expand(value=give([1, 2])))
    assert edges(dag) == {"give>each.first", "each.first>each.second", "each.second>after"}
    assert spec_of(dag).tasks[2].expansion == Expansion("each", "give", of_group=True)
    done = run(dag)
    assert done["after"] == [[[1, 0], [2, 0]]]
    assert [c.map_indexes for c in done.calls if isinstance(c, PullXComs)] == [(0,), (1,), None]


@pytest.mark.parametrize(
    ("arguments", "in_airflow2", "in_airflow3"),
    [
        ({"task_ids": "many"}, ["a", "c"], ["a", "c"]),
        ({"task_ids": "one"}, ["z"], "z"),
        ({"task_ids": "many", "map_indexes": 2}, "c", "c"),
        ({"task_ids": "many", "map_indexes": [2, 1, 0]}, ["c", "a"], ["c", None, "a"]),
        ({"task_ids": "many", "map_indexes": None}, ["a", "c"], None),
        ({"task_ids": ["one", "none", "many"]}, ["z", "a", "c"], ["z", None, "a", "c"]),
    ],
)
def test_pulling_from_mapped_tasks_follows_the_dialect(run, arguments, in_airflow2, in_airflow3):
    with DAG("d") as dag:
        given = {"many": ["a", None, "c"], "one": ["z"], "none": []}
        pull = task(lambda ti: ti.xcom_pull(**arguments), task_id="pull")()
        [named(name).expand(value=elements) for name, elements in given.items()] >> pull
    assert run(dag, "airflow2")["pull"] == [in_airflow2]
    assert run(dag, "airflow3")["pull"] == [in_airflow3]


def test_the_label_sees_what_the_task_put_into_its_context_even_if_it_fails(run):
    @task(map_index_template="{{ name }}.sql")
    def t(number):
        get_current_context()["name"] = f"n{number}"
        return 1 / number

    with DAG("d") as dag:
        t.expand(number=[1, 0])
    outcomes = run(dag).outcomes["t"].values()
    assert [(o.state, o.map_label) for o in outcomes] == [("success", "n1.sql"), ("failed", "n0.sql")]


@task_group
def mapping_inside(value):
    give.expand(value=value)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: give.expand(), "at least one argument"),
        (lambda: give.expand(value="abc"), "must be a list, a dict or a task's output, not 'abc'"),
        (lambda: give.expand(valeu=[1]), "takes no argument 'valeu'; did you mean 'value'"),
        (lambda: give.partial(value=1).expand(value=[1]), "given to both"),
        (lambda: give.expand(value=give(1)["key"]), "not the XCom 'key'"),
        (lambda: give.expand(value=range(MAP_LENGTH + 1)), "exceeds the limit"),
        (lambda: give(1).map(give), "map takes a plain function"),
        (lambda: BashOperator.partial(task_id="a", comand=1), "takes no argument 'comand'"),
        (lambda: mapping_inside.expand(value=[[1]]), "inside the mapped group 'mapping_inside'"),
        (lambda: give.override(trigger_rule="always").expand(value=give([])), "cannot be always"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(Exception, match=message), DAG("d") as dag:
        mistake()
        spec_of(dag)


def test_conf_that_reaches_a_mapped_command_in_pieces_does_not_become_code(rig, monkeypatch):
    with DAG("d") as dag:
        names = give(["a;touch M"])
        BashOperator.partial(task_id="echo").expand(bash_command=names.map(lambda name: f"echo {name}"))
    monkeypatch.setattr(rig, "call", lambda call: Reply(text='"a;touch M"'))
    info = replace(try_info("echo"), map_index=0, lengths={"give": 1}, count=1)
    job = TaskJob(id="job", code=CODE, run=run_info(dag, conf={"name": "a;touch M,b"}), task=info)
    assert "would become code" in execute(dag, job)[0].error
