"""The state machine of one run.

Handling an outcome takes time in proportion to the edges that leave its task, however many instances the
mapped tasks have.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import InitVar, dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipstream.common import limits
from slipstream.core.dag import mapping
from slipstream.core.dag.graph import Graph, Link, deciding
from slipstream.core.dag.spec import DagSpec
from slipstream.core.scheduling.instances import Instance, LiveAttemptState, Node, Scope, new_tallies
from slipstream.core.scheduling.transitions import WAITING, Cause, check_run_move, check_task_move
from slipstream.core.scheduling.trigger_rules import Ruling, Verdict, evaluate_trigger_rule
from slipstream.core.states import FAILURES, FINISHED, RunState, RunType, TaskState, TriggerRule
from slipstream.protocol.endings import EndCause
from slipstream.protocol.events import AttemptResult
from slipstream.protocol.jobs import Code, RunInfo

ENDS = {Verdict.SKIP: TaskState.SKIPPED, Verdict.UPSTREAM_FAILED: TaskState.UPSTREAM_FAILED}
_NOTHING_TO_MAP = Verdict.SKIP, Link.SOURCE


@dataclass(eq=False, kw_only=True)
class Run:
    key: int
    revision: int
    info: RunInfo
    spec: DagSpec
    graph: Graph
    code: Code
    backfill: int | None = None
    concurrency_key: str | None = None
    priority: int = 0
    ends_as: RunState | None = None  # set when a person has ended the run and only teardowns still run
    end_cause: EndCause | None = None  # set when something other than its tasks has ended it
    instances: InitVar[Iterable[Instance]]
    attempts: dict[str, LiveAttemptState] = field(default_factory=dict)

    def __post_init__(self, instances: Iterable[Instance]) -> None:
        self.nodes: dict[str, Node] = {}
        scopes: dict[tuple[str, bool], Scope] = {}
        for instance in instances:
            task = instance.task
            if task.task_id not in self.nodes:
                node = self.nodes[task.task_id] = Node(task, {})
                if expansion := task.expansion:
                    node.scope = scopes.setdefault((expansion.scope, expansion.of_group), Scope(expansion))
                    node.scope.nodes.append(node)
            self.nodes[task.task_id].instances[instance.map_index] = instance
        self.stored_state = self.info.state
        self.forgotten = False
        # What happened since the engine last looked. `moved` keeps each instance's stored state.
        self.moved: dict[Instance, TaskState | None] = {}
        self.became_ready: list[Instance] = []
        self.began_to_wait: list[Instance] = []
        self.to_resize: list[Scope] = []
        self.must_fail_fast = False
        # The instances that only `depends_on_past` blocks, and those among them for which the previous run
        # still has to be looked up.
        self.awaiting_past: set[Instance] = set()
        self.past_unchecked: set[Instance] = set()
        self._busy: set[Instance] = set()  # ready, running or waiting
        self._uncounted: deque[Instance] = deque()
        self._affected: deque[Node | Instance] = deque()
        self._unfinished = len(self.nodes)
        self._begun = False

    @property
    def date(self) -> datetime:
        """The date by which a DAG's runs are ordered."""
        return self.info.logical_date or self.info.run_after

    @property
    def ignores_pause(self) -> bool:
        return self.backfill is not None or self.info.run_type is RunType.BACKFILL

    @property
    def deadline(self) -> datetime | None:
        if self.info.state is RunState.RUNNING and self.info.start_date and self.spec.run_timeout:
            return self.info.start_date + timedelta(seconds=self.spec.run_timeout)
        return None

    @property
    def stalled(self) -> bool:
        """Whether nothing in this run can progress until an earlier run does."""
        may_progress = self._busy or self.attempts or self.past_unchecked or self.to_resize
        return bool(self.awaiting_past) and not may_progress

    def all_instances(self) -> Iterator[Instance]:
        return (instance for node in self.nodes.values() for instance in node.instances.values())

    def begin(self) -> None:
        """Work out everything that follows from the stored states."""
        self._begun = True
        for instance in self.all_instances():
            if instance.state is TaskState.SCHEDULED:  # an upstream task may have been cleared since
                self._move(instance, None)
        # At a later revision, the failure has already been handled or a person has edited the run.
        if self.revision == 0:
            self._check_fail_fast(self.all_instances())
        for node in self.nodes.values():
            for downstream, link in self._downstreams(node, same_index=False):
                downstream.tallies[link].pending += 1
        for node in self.nodes.values():
            if node.scope is None:
                self._open([node])
            elif node is node.scope.nodes[0]:
                members = node.scope.nodes
                if all(instance.finished for member in members for instance in member.instances.values()):
                    self._open(members)
                else:
                    self._affected.append(node)
        self._propagate()

    def move_to(self, state: RunState, now: datetime | None = None) -> None:
        check_run_move(Cause.SCHEDULER, self.info.state, state)
        if state is RunState.RUNNING:
            self.info = replace(self.info, state=state, start_date=now, end_date=None)
        else:
            self.info = replace(self.info, state=state, end_date=now)

    def launch(self, instance: Instance, attempt: str, now: datetime, *, is_remote: bool) -> None:
        watching = instance.state is TaskState.DEFERRED
        if watching:
            self.moved.setdefault(instance, instance.state)
        else:
            self._move(instance, TaskState.QUEUED if is_remote else TaskState.RUNNING)
        if not instance.resuming:
            instance.try_number += 1
            instance.log, instance.started_at = attempt, now
        instance.attempt = attempt
        self.attempts[attempt] = LiveAttemptState(instance, watching)

    def attempt_claimed(self, attempt: str) -> None:
        instance = self.attempts[attempt].instance
        if instance and instance.state is TaskState.QUEUED:
            instance.state = TaskState.RUNNING

    def attempt_ended(self, attempt: str, result: AttemptResult) -> None:
        instance = self.attempts.pop(attempt).instance
        if instance is None or not self._begun:
            return
        instance.state, instance.retry_at, instance.skips, instance.length, instance.wait = result
        instance.attempt, instance.resuming = None, result.wait is not None
        self._busy.discard(instance)
        self._check_fail_fast([instance])
        if self.nodes[instance.task.task_id].is_open:
            self._track(instance)
            self._propagate()

    def wake(self, instance: Instance) -> None:
        """Reconsiders a waiting instance, because its retry is due or its wait may be over."""
        if instance.state in WAITING and instance.attempt is None:
            self._busy.discard(instance)
            self._move(instance, None)
            instance.wait = instance.retry_at = None
            self._affected.append(instance)
            self._propagate()

    def resized(self, scope: Scope, stored: Mapping[tuple[str, int], tuple[int, int]]) -> None:
        """Applies an expansion that has been stored: drops the surplus instances and adds the missing ones.

        `stored` maps each new instance's task id and map index to its key and its number of tries so far.
        """
        surplus, missing = scope.surplus(), scope.missing()
        cut_short = {i.task.task_id for i in surplus if i.map_index < 0 and i.cut_short}
        for instance in surplus:
            del self.nodes[instance.task.task_id].instances[instance.map_index]
            self.moved.pop(instance, None)
        for node, state, indexes in missing:
            for index in indexes:
                key, tries = stored[node.task.task_id, index]
                node.instances[index] = Instance(
                    key, node.task, index, state, tries, tries + node.task.retries
                )
                node.instances[index].cut_short = node.task.task_id in cut_short
        self._open(scope.nodes)
        self._propagate()

    def past_looked_up(self, instance: Instance, *, met: bool) -> None:
        self.past_unchecked.discard(instance)
        if met:
            instance.past_met = True
            self.awaiting_past.discard(instance)
            self._affected.append(instance)
            self._propagate()

    def past_changed(self, task_id: str | None) -> None:
        """Notes that another run of the DAG finished this task or, with None, changed in some other way."""
        if task_id is None:
            self.past_unchecked |= self.awaiting_past
        elif self.awaiting_past:
            for node in filter(None, map(self.nodes.get, [task_id, *self.graph.upstream.get(task_id, ())])):
                self.past_unchecked.update(self.awaiting_past.intersection(node.instances.values()))

    def conclusion(self) -> RunState | None:
        """The run's final state, or None if it has not ended."""
        if self._unfinished or self.attempts or not self._begun:
            return None
        return self.ends_as or (RunState.FAILED if any(self.failures()) else RunState.SUCCESS)

    def failures(self) -> Iterator[Instance]:
        """The instances that make the run fail: failed leaf tasks, and any instance that was cut short."""
        last = deciding([node.task for node in self.nodes.values()], fail_fast=self.spec.fail_fast)
        return (
            each
            for each in self.all_instances()
            if each.cut_short or (each.state in FAILURES and each.task.task_id in last)
        )

    def ruling(self, instance: Instance) -> Ruling:
        """What the upstream outcomes so far mean for an instance. This changes nothing."""
        node = self.nodes[instance.task.task_id]
        if node.scope is None or (node.is_open and instance.map_index >= 0):
            return self._ruling(node, instance)
        if node.scope.count and not node.is_open:  # its instances are being stored
            return Verdict.RUN, Link.SOURCE
        ruling, _ = self._sizing(node.scope)
        if node.is_open and ruling[0] is Verdict.RUN:  # a placeholder that had nothing to map over
            ruling = self._ruling(node, instance)
            return _NOTHING_TO_MAP if ruling[0] is Verdict.RUN else ruling
        return ruling

    def is_mapped_over(self, instance: Instance) -> bool:
        return any(link is Link.SOURCE for _, link in self.graph.downstreams[instance.task.task_id])

    def _downstreams(self, node: Node, *, same_index: bool) -> Iterator[tuple[Node, Link]]:
        for task_id, link in self.graph.downstreams[node.task.task_id]:
            downstream = self.nodes.get(task_id)
            if downstream and same_index == (node.scope is not None and downstream.scope is node.scope):
                yield downstream, link

    def _move(self, instance: Instance, state: TaskState | None) -> None:
        check_task_move(Cause.SCHEDULER, instance.state, state)
        self.moved.setdefault(instance, instance.state)
        instance.state = state

    def _check_fail_fast(self, ended: Iterable[Instance]) -> None:
        if self.spec.fail_fast and any(instance.state is TaskState.FAILED for instance in ended):
            work = (i for i in self.all_instances() if i.task.role != "teardown")
            self.must_fail_fast = any(instance.state not in FINISHED for instance in work)

    def _open(self, nodes: list[Node]) -> None:
        for node in nodes:
            node.is_open, node.unfinished = True, len(node.instances)
            for downstream, link in self._downstreams(node, same_index=True):
                for index in node.instances.keys() & downstream.instances.keys():
                    peer = downstream.instances[index]
                    peer.tallies = peer.tallies or new_tallies()
                    peer.tallies[link].pending += 1
            for instance in node.instances.values():
                self._track(instance)

    def _track(self, instance: Instance) -> None:
        if instance.finished:
            self._uncounted.append(instance)
        elif instance.state in WAITING and instance.attempt is None:
            self._busy.add(instance)
            self.began_to_wait.append(instance)
        else:
            self._affected.append(instance)

    def _propagate(self) -> None:
        """Pass outcomes down the graph, until nothing more follows."""
        while self._uncounted or self._affected:
            if self._uncounted:
                self._count(self._uncounted.popleft())
            elif isinstance(affected := self._affected.popleft(), Instance):
                self._consider(affected)
            elif affected.is_open:
                self._affected.extend(affected.instances.values())
            elif affected.scope:
                self._size(affected.scope)

    def _count(self, instance: Instance) -> None:
        node, index = self.nodes[instance.task.task_id], instance.map_index
        node.unfinished -= 1
        self._unfinished -= not node.unfinished
        for chosen in filter(None, map(self.nodes.get, instance.skips)):
            chosen.chosen_to_skip.add(index)
        for downstream, link in self._downstreams(node, same_index=False):
            if downstream.tallies[link].record(downstream.counted_state(instance), last=not node.unfinished):
                self._affected.append(downstream)
        for downstream, link in self._downstreams(node, same_index=True) if node.scope else ():
            if (peer := downstream.instances.get(index)) and peer.tallies:
                peer.tallies[link].record(downstream.counted_state(instance), last=True)
                self._affected.append(peer)

    def _ruling(self, node: Node, instance: Instance | None) -> Ruling:
        """Applies the trigger rule, unless a branch or short-circuit task has chosen to skip the instance."""
        tallies, rule = node.tallies, node.task.trigger_rule
        if instance and instance.tallies:
            tallies = [shared + own for shared, own in zip(tallies, instance.tallies, strict=True)]
        if tallies[Link.COMPLETION].pending:
            return Verdict.WAIT, Link.COMPLETION
        skipped = node.chosen_to_skip
        if (-1 in skipped or (instance and instance.map_index in skipped)) and rule is not TriggerRule.ALWAYS:
            return Verdict.SKIP, Link.COMPLETION
        return evaluate_trigger_rule(rule, tallies[Link.UPSTREAM], tallies[Link.SETUP])

    def _consider(self, instance: Instance) -> None:
        if instance.state is not None or instance in self.awaiting_past:
            return
        task, node = instance.task, self.nodes[instance.task.task_id]
        verdict, _ = self._ruling(node, instance)
        if verdict is Verdict.WAIT:
            return
        if verdict is Verdict.RUN and node.scope and node.scope.count == 0:
            verdict = Verdict.SKIP
        needs_past = verdict is Verdict.RUN or (
            verdict is Verdict.SKIP and task.wait_for_past_depends_before_skipping
        )
        if (
            needs_past
            and task.depends_on_past
            and self.info.logical_date
            and not (instance.past_met or instance.resuming)
        ):
            self.awaiting_past.add(instance)
            self.past_unchecked.add(instance)
        elif verdict is Verdict.RUN and not task.empty:
            self._move(instance, TaskState.SCHEDULED)
            self._busy.add(instance)
            self.became_ready.append(instance)
        else:
            self._move(instance, ENDS.get(verdict, TaskState.SUCCESS))
            instance.try_number += verdict is Verdict.RUN
            self._uncounted.append(instance)

    def _sizing(self, scope: Scope) -> tuple[Ruling, dict[str, int]]:
        """Whether a scope can be expanded and, if so, the lengths of the outputs that it is mapped over."""
        if any(node.tallies[Link.SOURCE].pending for node in scope.nodes):
            return (Verdict.WAIT, Link.SOURCE), {}
        sources = {name: self.nodes.get(name) for name in mapping.sources(scope.expansion.length)}
        if sources and not scope.expansion.of_group:
            ruling = self._ruling(scope.nodes[0], None)
            if ruling[0] is not Verdict.RUN:
                return ruling, {}
        lengths = {
            name: n for name, node in sources.items() if node and (n := node.output_length()) is not None
        }
        return (
            Verdict.RUN if len(lengths) == len(sources) else Verdict.UPSTREAM_FAILED,
            Link.SOURCE,
        ), lengths

    def _size(self, scope: Scope) -> None:
        """Finds how many instances a scope's tasks have, once the outputs that it maps over are known."""
        if scope.count is not None:
            return
        expansion, ((verdict, _), lengths) = scope.expansion, self._sizing(scope)
        if verdict is Verdict.WAIT:
            return
        if verdict is not Verdict.RUN:
            self._end_scope(scope, ENDS[verdict])
        elif (count := mapping.measure(expansion.length, lengths)) * len(scope.nodes) > limits.MAP_LENGTH:
            error = (
                f"it would have {count * len(scope.nodes):,} instances; the limit is {limits.MAP_LENGTH:,},"
                f" so {mapping.IN_BATCHES}"
            )
            self._end_scope(scope, TaskState.FAILED, error)
        else:
            # With nothing to map over, the placeholders stay, so that an upstream failure still reaches the
            # downstream tasks.
            scope.count, scope.lengths = count, lengths
            if count and (scope.surplus() or scope.missing()):
                self.to_resize.append(scope)
            else:
                self._open(scope.nodes)

    def _end_scope(self, scope: Scope, state: TaskState, error: str | None = None) -> None:
        scope.count = 0
        for instance in (i for node in scope.nodes for i in node.instances.values() if i.attempt is None):
            if instance.state in WAITING:
                self._move(instance, None)
            if instance.state is None:
                self._move(instance, state)
                instance.error = error
        self._open(scope.nodes)
