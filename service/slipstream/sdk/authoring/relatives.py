"""Walks the graph from a task or a group."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slipstream.sdk.authoring.groups import TaskGroup
    from slipstream.sdk.authoring.operator import BaseOperator


class Relatives:
    dag: Any
    task_group: "TaskGroup | None"
    upstream_task_ids: set[str]
    downstream_task_ids: set[str]

    @property
    def upstream_list(self) -> list["BaseOperator"]:
        return self.get_direct_relatives(upstream=True)

    @property
    def downstream_list(self) -> list["BaseOperator"]:
        return self.get_direct_relatives()

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list["BaseOperator"]:
        return [self.dag.task_dict[name] for name in sorted(self.get_direct_relative_ids(upstream))]

    def get_flat_relative_ids(self, upstream: bool = False, depth: int | None = None) -> set[str]:
        """With `depth`, only those that are at most so many edges away."""
        if depth is not None and depth < 0:
            raise ValueError(f"depth cannot be negative, as {depth} is")
        found: set[str] = set()
        newest, steps = self.get_direct_relative_ids(upstream), 0
        while newest and steps != depth:
            found |= newest
            further = (self.dag.task_dict[name].get_direct_relative_ids(upstream) for name in newest)
            newest, steps = {name for names in further for name in names if name not in found}, steps + 1
        return found

    def get_flat_relatives(self, upstream: bool = False, depth: int | None = None) -> list["BaseOperator"]:
        return [self.dag.task_dict[name] for name in sorted(self.get_flat_relative_ids(upstream, depth))]

    def get_upstreams_follow_setups(self, depth: int | None = None) -> Iterator["BaseOperator"]:
        """Everything upstream, and the teardowns of the setups among that."""
        upstream = self.get_flat_relatives(True, depth)
        return iter(upstream + _teardowns_of(upstream, besides=self))

    def get_upstreams_only_setups(self) -> Iterator["BaseOperator"]:
        """The setups that it needs: those that nothing tears down, or whose teardown comes after it."""
        after = self.get_flat_relative_ids()
        for task in self.get_flat_relatives(upstream=True):
            teardowns = {teardown.task_id for teardown in _teardowns_of([task], besides=None)}
            if task.is_setup and (not teardowns or teardowns & after):
                yield task

    def get_upstreams_only_setups_and_teardowns(self) -> Iterator["BaseOperator"]:
        setups = list(self.get_upstreams_only_setups())
        return iter(setups + _teardowns_of(setups, besides=self))

    def iter_mapped_task_groups(self) -> Iterator["TaskGroup"]:
        """Mapped groups cannot be nested, so there is at most one."""
        group = self if hasattr(self, "_sdk_closest_mapped") else self.task_group
        if mapped := group and group._sdk_closest_mapped():
            yield mapped


def _teardowns_of(tasks: list["BaseOperator"], besides: object) -> list["BaseOperator"]:
    after_setups = (after for task in tasks if task.is_setup for after in task.downstream_list)
    return [task for task in after_setups if task.is_teardown and task is not besides]
