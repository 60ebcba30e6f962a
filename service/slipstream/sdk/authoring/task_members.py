"""The members of Airflow's operators that only describe a task or ask the server about it."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from slipstream.core.states import WeightRule
from slipstream.sdk.templating.rendering import field_names
from slipstream.sdk.unsupported import refuses


class computed:
    """Like `property`, but a subclass may store a value of its own under the name."""

    def __init__(self, compute: Callable[[Any], Any], *, on_class: bool = False) -> None:
        self._compute, self._on_class = compute, on_class

    def __get__(self, task: object, owner: type) -> Any:
        if task is None:
            return self._compute(owner) if self._on_class else self
        return self._compute(task)


def _has(name: str) -> computed:
    return computed(lambda task: bool(getattr(task, name)))


@refuses(
    "HIDE_ATTRS_FROM_UI deps deps_for deserialization_allowed_class_fields expand_mapped_task"
    " expand_start_from_trigger expand_start_trigger_args extra_links get_extra_links get_mapped_ti_count"
    " get_parse_time_mapped_ti_count get_serialized_fields global_operator_extra_link_dict"
    " operator_extra_link_dict serialize_for_task_group unmap"
)
class TaskMembers:
    subdag = None
    default_args: Any = None  # as in Airflow 3, a task does not keep them
    supports_lineage = is_async = is_stub = returns_dag_result = False

    has_on_execute_callback = _has("on_execute_callback")
    has_on_success_callback = _has("on_success_callback")
    has_on_failure_callback = _has("on_failure_callback")
    has_on_retry_callback = _has("on_retry_callback")
    has_on_skipped_callback = _has("on_skipped_callback")
    has_retry_policy = _has("retry_policy")
    inherits_from_skipmixin = computed(lambda task: bool(getattr(task, "_sdk_may_skip", None)), on_class=True)
    logger_name = computed(lambda task: task._logger_name)
    task_concurrency = computed(lambda task: task.max_active_tis_per_dag)

    @computed
    def label(self: Any) -> str:
        if self.task_display_name != self.task_id:
            return str(self.task_display_name)
        return str(self.task_id.removeprefix(self.task_group.child_id("") if self.task_group else ""))

    @computed
    def priority_weight_total(self: Any) -> int:
        is_absolute = self.weight_rule == WeightRule.ABSOLUTE
        others = () if is_absolute else self.get_flat_relatives(self.weight_rule == WeightRule.UPSTREAM)
        return sum(task.priority_weight for task in (self, *others))

    def add_inlets(self: Any, inlets: Iterable[Any]) -> None:
        self.inlets.extend(inlets)

    def add_outlets(self: Any, outlets: Iterable[Any]) -> None:
        self.outlets.extend(outlets)

    def get_inlet_defs(self: Any) -> Any:
        return self.inlets

    def get_outlet_defs(self: Any) -> Any:
        return self.outlets

    def get_needs_expansion(self: Any) -> bool:
        return bool(self.is_mapped or self.get_closest_mapped_task_group())

    def iter_mapped_dependants(self: Any) -> Iterator[Any]:
        """The mapped tasks and groups that are mapped over this task's output."""
        for node in (*self.downstream_list, *self.dag.task_group_dict.values()):
            expand_input = getattr(
                node, "expand_input" if hasattr(node, "task_id") else "_sdk_expand_input", None
            )
            if expand_input and self in expand_input.producers:
                yield node

    def dry_run(self: Any) -> None:
        for name in field_names(self.template_fields):
            if isinstance(value := getattr(self, name), str) and value:
                self.log.info("%s:\n%s", name, value)

    def get_task_instances(
        self: Any, start_date: datetime | None = None, end_date: datetime | None = None, session: Any = None
    ) -> list[Any]:
        from slipstream.sdk.models.queries import instances_in

        return instances_in(self.dag.get_dagruns_between(start_date, end_date), self.task_id)

    def clear(
        self: Any,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        upstream: bool = False,
        downstream: bool = False,
        session: object = None,
    ) -> int:
        task_ids = {self.task_id}
        task_ids |= self.get_flat_relative_ids(upstream=True) if upstream else set()
        task_ids |= self.get_flat_relative_ids() if downstream else set()
        return int(self.dag.clear(task_ids, start_date, end_date))
