"""Every task that does not run has a reason, and the reasons are the engine's own."""

import random
from collections import Counter
from datetime import timedelta

from msgspec.structs import replace

from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.mapping import Expansion
from slipstream.core.reasons import Reason
from slipstream.core.scheduling import blockers
from slipstream.core.scheduling.blockers import Capacity, blocker_of
from slipstream.core.scheduling.dispatch import Dispatcher, Usage, usage_while_deferred
from slipstream.core.scheduling.instances import Instance, LiveAttemptState
from slipstream.core.scheduling.run import ENDS, Run
from slipstream.core.scheduling.trigger_rules import Verdict
from slipstream.core.states import TaskState
from slipstream.core.waits import ForAnswer, ForStates, ForTime, ForTrigger, StateQuery
from tests.core.engine_kit import NOON, EngineHarness, make_run, name_of, task
from tests.core.test_flow import random_tasks

LATER = NOON + timedelta(hours=1)
STORED = ("key", "task", "map_index", "state", "try_number", "attempt", "retry_at", "skips", "length", "wait")
WAITS = [
    (TaskState.UP_FOR_RETRY, None),
    (TaskState.UP_FOR_RESCHEDULE, ForTime()),
    (TaskState.UP_FOR_RESCHEDULE, ForStates(query=StateQuery(dag_id="other"), seen=0)),
    (TaskState.DEFERRED, ForTime()),
    (TaskState.DEFERRED, ForAnswer()),
    (TaskState.DEFERRED, ForTrigger()),
    (TaskState.DEFERRED, ForTrigger()),
]


def with_limits(spec, chance):
    return replace(
        spec,
        pool=chance.choice(["default_pool"] * 4 + ["small", "small", "other"]),
        pool_slots=chance.choice([1, 1, 1, 2, 3]),
        max_active_tis_per_dag=chance.choice([None, None, 1, 2]),
        max_active_tis_per_dagrun=chance.choice([None, None, 1]),
        depends_on_past=chance.random() < 0.1,
        empty=chance.random() < 0.1,
        limited_while_deferred=chance.random() < 0.2,
    )


class World:
    """An engine whose DAGs, limits and outcomes all follow from a seed."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.runs, self.dags, self.pools = [], {}, {}
        for dag_id in ("a", "b"):
            tasks = [with_limits(spec, chance) for spec in random_tasks(chance)]
            shared = {"dag_id": dag_id, "dialect": chance.choice(list(Dialect))}
            self.runs += [
                make_run(*tasks, day=day, backfill=chance.choice([None, None, 1]), **shared)
                for day in range(2)
            ]
        self.harness = EngineHarness(*self.runs, slots=chance.choice([1, 3, 8, 50]))
        self.engine, self.outcomes = self.harness.engine, {}
        self.capacity = Capacity(self.engine.dispatcher, self.engine.watching)
        self.change_limits()

    def change_limits(self):
        chance = self.chance
        self.pools = {"default_pool": -1, "small": chance.randint(0, 4)}
        self.pools |= chance.choice([{}, {"other": 3}])
        self.dags = {
            dag_id: {"paused": chance.random() < 0.15, "max_active_tasks": chance.choice([1, 3, 16])}
            for dag_id in "ab"
        }
        self.configure(self.engine.dispatcher)

    def configure(self, dispatcher):
        dispatcher.set_pools(self.pools)
        for dag_id, settings in self.dags.items():
            dispatcher.configure(dag_id, **settings)

    def something_happens(self):
        chance, harness = self.chance, self.harness
        waiting = [(run, i) for run in self.runs for i in run.all_instances() if i.retry_at and not i.attempt]
        behind = [(run, i) for run in self.runs for i in run.all_instances() if i in run.awaiting_past]
        roll = chance.random()
        if roll < 0.15 and waiting:
            self.engine.wake(*chance.choice(waiting))
        elif roll < 0.25 and behind:
            self.engine.past_looked_up(*chance.choice(behind), met=True)
        elif roll < 0.3 or not harness.live:
            self.change_limits()
        else:
            self.end(chance.randrange(len(harness.live)))

    def end(self, place):
        chance, (run, job) = self.chance, self.harness.live[place]
        if job.task.watching or chance.random() < 0.25:
            state, wait = chance.choice(WAITS[3:4] if job.task.watching else WAITS)
            self.harness.end(place, state, wait=wait, retry_at=LATER)
            return
        state = chance.choice([TaskState.SUCCESS] * 5 + [TaskState.FAILED, TaskState.SKIPPED])
        spec = run.graph.tasks[job.task.task_id]
        skips = [name for name in spec.downstream if spec.may_skip and chance.random() < 0.4]
        facts = {"skips": skips, "length": chance.randint(0, 3)} if state is TaskState.SUCCESS else {}
        self.outcomes[run.nodes[spec.task_id].instances[job.task.map_index]] = state
        self.harness.end(place, state, **facts)

    def as_a_standby_sees_it(self):
        """A dispatcher and runs that are made from only what is stored."""
        dispatcher = Dispatcher(self.engine.dispatcher.slots)
        self.configure(dispatcher)
        live = [(run, live) for run in self.runs for live in run.attempts.values()]
        holders = [(run, each.instance.task, Usage.ALL) for run, each in live if not each.watching]
        holders += [
            (run, each.task, usage_while_deferred(each.task, run.info.dialect))
            for run in self.runs
            for each in run.all_instances()
            if each.state is TaskState.DEFERRED
        ]
        dispatcher.assume(
            [(run.info.dag_id, run.key, spec, usage) for run, spec, usage in holders],
            self.engine.dispatcher.reservations(),
        )
        watching = Counter(run.info.dag_id for run, each in live if each.watching)
        return Capacity(dispatcher, watching), [read_back(run) for run in self.runs]


def read_back(run):
    instances = [
        Instance(**{name: getattr(each, name) for name in STORED}, resuming=each.resuming)
        for each in run.all_instances()
    ]
    attempts = {i.attempt: LiveAttemptState(i, i.state is TaskState.DEFERRED) for i in instances if i.attempt}
    parts = {name: getattr(run, name) for name in ("key", "info", "spec", "graph", "code", "backfill")}
    return blockers.replay(Run(**parts, revision=1, instances=instances, attempts=attempts))


def reasons_in(run, capacity):
    return {i.key: blocker_of(run, i, capacity) for i in run.all_instances() if not i.finished}


def check_launches(world, launched):
    """Have the engine ask for the reasons at the moment when it picks each task."""
    dispatcher = world.engine.dispatcher
    next_candidate, take, reasons = dispatcher._next_candidate, dispatcher.take, {}

    def picking():
        candidate = next_candidate()  # which first ends the reservations of tasks that can no longer start
        ready = [(run, i) for run in world.runs for i in run.all_instances() if i.state == "scheduled"]
        reasons.update({i: blocker_of(run, i, world.capacity) for run, i in ready})
        return candidate

    def checked_take():
        reasons.clear()
        if taken := take():
            launched[reasons[taken[1]]] += 1
        return taken

    dispatcher._next_candidate, dispatcher.take = picking, checked_take


def test_a_task_that_stays_has_a_reason_and_one_that_starts_has_none(monkeypatch):
    monkeypatch.setattr("slipstream.core.scheduling.engine.TRIGGERS_PER_DAG", 1)
    met, launched = set(), Counter()
    for seed in range(120):
        world = World(seed)
        check_launches(world, launched)
        for _ in range(50):
            world.harness.step()
            elsewhere, copies = world.as_a_standby_sees_it()
            for run, copy in zip(world.runs, copies, strict=True):
                reasons = reasons_in(run, world.capacity)
                assert None not in reasons.values(), seed
                assert reasons_in(copy, elsewhere) == reasons, seed
                met.update(reasons.values())
                for instance in blockers.unfinished(copy):
                    *waiting, root = blockers.path_to_blocker(copy, [instance], elsewhere)
                    assert blocker_of(copy, root, elsewhere) not in (None, Reason.UPSTREAM), seed
                    assert all(blocker_of(copy, each, elsewhere) is Reason.UPSTREAM for each in waiting)
            world.something_happens()
    assert list(launched) == [None] and launched[None] > 2000
    names = """
        running upstream depends_on_past retry_delay sensor deferred external approval paused max_active_tasks
        max_active_tis_per_dag max_active_tis_per_dagrun pool_missing pool_too_small pool_full pool_reserved
        parallelism trigger_limit
    """
    assert met == set(names.split())


def test_a_task_that_never_ran_leads_to_one_that_did_or_to_an_empty_map():
    longest = 0
    for seed in range(150):
        world = World(seed)
        for _ in range(80):
            world.harness.step()
            world.something_happens()
        world.harness.step()
        for run in world.runs:
            ran = {instance.key for instance in world.outcomes}
            copy = read_back(run)
            for instance in (i for i in copy.all_instances() if i.finished and i.state in ENDS.values()):
                *_, root = path = blockers.path_to_ending(copy, instance)
                is_empty_map = root.task.expansion and copy.ruling(root)[0] is Verdict.SKIP
                assert root.key in ran or (root.task.empty and root.state == "success") or is_empty_map, seed
                longest = max(longest, len(path))
    assert longest > 3


def test_of_several_upstream_tasks_the_one_that_needs_a_person_is_reported():
    run = make_run(
        task("slow", "join"), task("lost", "late", pool="gone"), task("late", "join"), task("join")
    )
    harness = EngineHarness(run)
    harness.step()
    capacity = Capacity(harness.engine.dispatcher, Counter())
    path = blockers.path_to_blocker(run, run.nodes["join"].instances.values(), capacity)
    assert [instance.task.task_id for instance in path] == ["join", "late", "lost"]


def test_a_map_after_a_map_is_walked_once(monkeypatch):
    wide = [task(name, *below, expansion=Expansion(name, 2000)) for name, *below in ("ab", "bc")]
    run = make_run(*wide, task("c"))
    harness, looked = EngineHarness(run, slots=1), []
    harness.step()
    is_pending = blockers._is_pending
    monkeypatch.setattr(blockers, "_is_pending", lambda *args: looked.append(1) or is_pending(*args))
    heard = blockers._upstream_instances
    monkeypatch.setattr(
        blockers, "_upstream_instances", lambda *args: (looked.append(1) or each for each in heard(*args))
    )
    path = blockers.path_to_blocker(
        run, run.nodes["c"].instances.values(), Capacity(harness.engine.dispatcher, Counter())
    )
    assert [name_of(i.task.task_id, i.map_index) for i in path] == ["c", "b[0]", "a[1]"]
    assert len(looked) == 2 * 4000
