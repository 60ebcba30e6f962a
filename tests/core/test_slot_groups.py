import random
from collections import Counter

import pytest

from slipstream.core.slot_groups import CLUSTER, LOCAL, SlotGroup, executor_named, slot_group_of
from slipstream.core.states import TaskState
from tests.core.engine_kit import EngineHarness, make_run, task

BOTH = ("celery", "kubernetes")
A, B = SlotGroup("celery", "a"), SlotGroup("celery", "b")


@pytest.mark.parametrize(
    ("asked", "queue", "executors", "slot_group"),
    [
        ("", "a", BOTH, A),
        ("SequentialExecutor", "a", BOTH, LOCAL),
        (
            "airflow.providers.cncf.kubernetes.executors.kubernetes_executor.KubernetesExecutor",
            "a",
            BOTH,
            CLUSTER,
        ),
        ("", "kubernetes", BOTH, CLUSTER),
        ("", "kubernetes", ["celery"], SlotGroup("celery", "kubernetes")),
        ("CeleryExecutor", "a", ["local"], LOCAL),
        ("AwsEcsExecutor", "a", ["kubernetes"], CLUSTER),
    ],
)
def test_a_task_goes_where_it_asks_or_else_to_the_default(asked, queue, executors, slot_group):
    assert slot_group_of(executor_named(asked), queue, executors) == slot_group


@pytest.mark.parametrize("seed", range(40))
def test_no_slot_group_is_overfilled_or_left_idle_and_a_shared_pool_is_never_stuck(seed):
    chance = random.Random(seed)

    def any_task(name):
        pooled = {"pool": "shared", "pool_slots": chance.randint(1, 2)} if chance.random() < 0.3 else {}
        return task(
            name,
            executor=chance.choice([None, None, "local", "kubernetes"]),
            queue=chance.choice("ab"),
            **pooled,
        )

    runs = [make_run(*(any_task(f"t{n}") for n in range(12)), dag_id=f"dag{d}") for d in range(3)]
    harness = EngineHarness(*runs, slots=2, executors=BOTH)
    dispatcher = harness.engine.dispatcher
    dispatcher.set_pools({"default_pool": -1, "shared": 2})

    def load():
        return Counter(harness.engine.slot_group_of(run, job.id) for run, job in harness.live)

    for step in range(200):
        if step % 7 == 0:
            dispatcher.set_slot_groups({one: chance.randint(step > 60, 3) for one in (A, B, CLUSTER)})
        before = load()
        harness.step()
        for slot_group, used in load().items():
            assert used <= max(dispatcher.size_of(slot_group), before[slot_group])
        ready = [(run, one.task) for run in runs for one in run.all_instances() if one.state == "scheduled"]
        assert all(dispatcher.refusal(run, spec) for run, spec in ready)
        if harness.live:
            harness.end(chance.randrange(len(harness.live)), TaskState.SUCCESS)
        else:
            assert not any(dispatcher.size_of(dispatcher.slot_group_of(spec)) for _, spec in ready)
    assert not harness.engine.runs
