"""Marks tasks as setups or teardowns, and implements the `with` blocks that put tasks between them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from slipstream.core.states import TriggerRule
from slipstream.sdk import scope
from slipstream.sdk.authoring.wiring import Linkable, Linkables, cross_downstream
from slipstream.sdk.exceptions import AirflowException

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator


def _tasks(given: Linkables) -> list["BaseOperator"]:
    return [task for each in ([given] if isinstance(given, Linkable) else given) for task in each.roots]


class Block:
    """A `with` block. The tasks created in it run after its setups and before its teardowns."""

    def __init__(self, anchors: Sequence["BaseOperator"]) -> None:
        self.work: list[BaseOperator] = []
        if anchors and all(task.is_setup for task in anchors):
            self.setups, self.teardowns = anchors, _partners(anchors[0], "is_teardown", upstream=False)
        elif anchors and all(task.is_teardown for task in anchors):
            self.setups, self.teardowns = _partners(anchors[0], "is_setup", upstream=True), anchors
        else:
            raise AirflowException("only setup tasks, or only teardown tasks, can open a `with` block")
        scope.open_blocks.append(self)

    def add_task(self, task: Linkable) -> None:
        """Count a task that was made elsewhere as part of the work."""
        self.work += task.roots

    def close(self) -> None:
        if work := [task for task in self.work if not (task.is_setup or task.is_teardown)]:
            first = [task for task in work if not task.upstream_task_ids] or work[:1]
            last = [task for task in work if not task.downstream_task_ids] or work[-1:]
            cross_downstream(self.setups, first)
            cross_downstream(last, self.teardowns)
        for outer in scope.open_blocks[-1:]:
            cross_downstream([task for task in outer.setups if task not in self.setups], self.setups)
            cross_downstream(self.teardowns, [task for task in outer.teardowns if task not in self.teardowns])


def _partners(task: "BaseOperator", role: str, *, upstream: bool) -> Sequence["BaseOperator"]:
    nearest = [other for other in task.get_direct_relatives(upstream) if getattr(other, role)]
    return nearest or [other for other in task.get_flat_relatives(upstream) if getattr(other, role)]


class SetupTeardownMixin(Linkable):
    """The base of tasks and XComArgs that provides `as_setup`, `as_teardown` and `with` blocks."""

    def as_setup(self) -> Self:
        for task in self.roots:
            task.is_setup = True
        return self

    def as_teardown(
        self, *, setups: Linkables | None = None, on_failure_fail_dagrun: bool | None = None
    ) -> Self:
        for task in self.roots:
            task.is_teardown, task.trigger_rule = True, TriggerRule.ALL_DONE_SETUP_SUCCESS
            if on_failure_fail_dagrun is not None:
                task.on_failure_fail_dagrun = on_failure_fail_dagrun
        for setup in _tasks(() if setups is None else setups):
            setup.as_setup().set_downstream(self)
        return self

    def __enter__(self) -> Block:
        return Block(self.roots)

    def __exit__(self, *_: object) -> None:
        scope.open_blocks.pop().close()


class ContextWrapper(list[Any]):
    """Lets a list of setups or of teardowns open a `with` block."""

    def __enter__(self) -> Block:
        return Block(_tasks(self))

    def __exit__(self, *_: object) -> None:
        scope.open_blocks.pop().close()
