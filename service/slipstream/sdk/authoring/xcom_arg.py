"""A task's output, as an argument of another task or as what it is mapped over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from slipstream.core.dag.mapping import Combined, Length, measure
from slipstream.protocol.calls import PullItem
from slipstream.sdk.authoring.setup_teardown import SetupTeardownMixin
from slipstream.sdk.basics import NOTSET, XCOM_RETURN_KEY, Resolvable
from slipstream.sdk.exceptions import XComNotFound
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import TaskInstance
from slipstream.sdk.runtime.pulling import pull_instances
from slipstream.sdk.unsupported import refuses, refuses_arguments

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator


class Reference(SetupTeardownMixin, Resolvable):
    """A value that comes from other tasks. Passing one to an operator makes those tasks its upstreams."""


def elements_of(value: object) -> Sequence[Any] | None:
    """What mapping over the value gives, or None if it cannot be mapped over."""
    if isinstance(value, Mapping):
        return list(value.items())
    return value if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray) else None


def _of_operators(name: str) -> Any:
    def assign(self: "XComArg", value: bool) -> None:
        for task in self.roots:
            setattr(task, name, value)

    return property(lambda self: all(getattr(task, name) for task in self.roots), assign)


@refuses("get_task_map_length")
class XComArg(Reference):
    """What a task returns, or another of its XComs."""

    is_setup = _of_operators("is_setup")
    is_teardown = _of_operators("is_teardown")
    on_failure_fail_dagrun = _of_operators("on_failure_fail_dagrun")

    def __init__(self, operator: "BaseOperator", key: str = XCOM_RETURN_KEY) -> None:
        self.operator = operator
        self.key = key

    @property
    def roots(self) -> Sequence["BaseOperator"]:
        return (self.operator,)

    def iter_references(self) -> Iterator[tuple["BaseOperator", str]]:
        yield self.operator, self.key

    @staticmethod
    def iter_xcom_references(arg: Any) -> Iterator[tuple["BaseOperator", str]]:
        """The tasks and keys of the XComArgs in a value, at any depth."""
        if isinstance(arg, XComArg):
            yield from arg.iter_references()
        elif isinstance(arg, dict | list | tuple | set):
            for item in arg.values() if isinstance(arg, dict) else arg:
                yield from XComArg.iter_xcom_references(item)
        elif hasattr(arg, "template_fields"):
            yield from XComArg.iter_xcom_references([getattr(arg, name) for name in arg.template_fields])

    @staticmethod
    def apply_upstream_relationship(op: "BaseOperator", arg: Any) -> None:
        op.set_upstream([task for task, _ in XComArg.iter_xcom_references(arg)])

    @refuses_arguments("include_xcom")
    def resolve(self, context: Mapping[str, Any], session: object = None) -> Any:
        """The XCom's value.

        A mapped task gives the list of its instances' values, but within the same mapped group a task gives
        the value at the same map index.
        """
        ti, source = context["ti"], self.operator
        group = source.get_closest_mapped_task_group()
        if source.is_mapped or (group and group is not ti.task.get_closest_mapped_task_group()):
            found = pull_instances(ti, source.task_id, self.key)
            if found or (source.is_mapped and ti.dag_run.dialect_defaults.gathers_nothing_as_list):
                return found
        else:
            index = ti.map_index if group else -1
            value = ti.xcom_pull(source.task_id, key=self.key, map_indexes=index, default=NOTSET)
            if value is not NOTSET:
                return value
        if self.key == XCOM_RETURN_KEY or source.multiple_outputs:
            return None
        raise XComNotFound(
            f"task {source.task_id!r} pushed no XCom with the key {self.key!r};"
            " to index a returned dict, give that task multiple_outputs=True"
        )

    # Mapping over this value.

    def length(self) -> Length:
        if self.key != XCOM_RETURN_KEY:
            raise ValueError(
                f"only what a task returns can be mapped over, not the XCom {self.key!r}"
                f" of {self.operator.task_id!r}"
            )
        return self.operator.task_id

    def element(self, ti: TaskInstance, position: int) -> Any:
        source = self.operator.task_id
        item = ask(PullItem(task_id=source, position=position, length=ti.info.lengths[source]))
        return ti.read_xcom(item.text or "null")

    def map(self, f: Callable[[Any], Any]) -> "XComArg":
        return MapXComArg(self, f)

    def zip(self, *others: "XComArg", fillvalue: Any = NOTSET) -> "XComArg":
        return ZipXComArg(self, *others, fillvalue=fillvalue)

    def concat(self, *others: "XComArg") -> "XComArg":
        return ConcatXComArg(self, *others)

    def __getitem__(self, key: str) -> "XComArg":
        if not isinstance(key, str):
            raise TypeError(f"a task's output can be indexed only by an XCom key, not by {key!r}")
        return XComArg(self.operator, key)

    def __iter__(self) -> Any:
        raise TypeError(
            f"the output of {self.roots[0].task_id!r} cannot be iterated or unpacked here:"
            " it has no value until the task has run"
        )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(self.roots))

    def __str__(self) -> str:
        """A template for the value, so that it works in an f-string."""
        source = f"task_ids={self.operator.task_id!r}, dag_id={self.operator.dag_id!r}, key={self.key!r}"
        return f"{{{{ task_instance.xcom_pull({source}) }}}}"

    def __repr__(self) -> str:
        return f"XComArg({self.operator!r}, {self.key!r})"


class _Derived(XComArg):
    """An XComArg that is computed from other XComArgs, in the task that receives it."""

    def __init__(self, *args: XComArg) -> None:
        for arg in args:
            if not isinstance(arg, XComArg):
                raise TypeError(f"zip and concat take the outputs of tasks, not {arg!r:.100}")
        self.args = args
        self.lengths = tuple(arg.length() for arg in args)

    @property
    def roots(self) -> Sequence["BaseOperator"]:
        return [task for arg in self.args for task in arg.roots]

    def iter_references(self) -> Iterator[tuple["BaseOperator", str]]:
        return self.iter_xcom_references(self.args)

    def _wholes(self, context: Mapping[str, Any]) -> list[Sequence[Any]]:
        wholes = []
        for arg in self.args:
            if (elements := elements_of(value := arg.resolve(context))) is None:
                raise TypeError(f"map, zip and concat need a list or a dict, but {arg!r} is {value!r:.100}")
            wholes.append(elements)
        return wholes

    def _sized(self, ti: TaskInstance) -> list[tuple[XComArg, int]]:
        return [(arg, measure(arg.length(), ti.info.lengths)) for arg in self.args]

    def __getitem__(self, key: str) -> XComArg:
        raise TypeError("the result of map, zip or concat cannot be indexed")

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.args!r}"

    __str__ = __repr__


class MapXComArg(_Derived):
    def __init__(self, arg: XComArg, function: Callable[[Any], Any]) -> None:
        if not callable(function) or hasattr(function, "operator_class"):
            raise TypeError(f"map takes a plain function, not {function!r:.100}")
        super().__init__(arg)
        self.function = function

    def resolve(self, context: Mapping[str, Any], session: object = None) -> list[Any]:
        return [self.function(element) for element in self._wholes(context)[0]]

    def length(self) -> Length:
        return self.lengths[0]

    def element(self, ti: TaskInstance, position: int) -> Any:
        return self.function(self.args[0].element(ti, position))


class ZipXComArg(_Derived):
    def __init__(self, *args: XComArg, fillvalue: Any) -> None:
        super().__init__(*args)
        self.fillvalue = fillvalue

    def resolve(self, context: Mapping[str, Any], session: object = None) -> list[Any]:
        wholes = self._wholes(context)
        if self.fillvalue is NOTSET:
            return list(zip(*wholes, strict=False))
        return list(zip_longest(*wholes, fillvalue=self.fillvalue))

    def length(self) -> Length:
        return Combined("shortest" if self.fillvalue is NOTSET else "longest", self.lengths)

    def element(self, ti: TaskInstance, position: int) -> Any:
        return tuple(
            arg.element(ti, position) if position < size else self.fillvalue for arg, size in self._sized(ti)
        )


class ConcatXComArg(_Derived):
    def resolve(self, context: Mapping[str, Any], session: object = None) -> list[Any]:
        return [element for whole in self._wholes(context) for element in whole]

    def length(self) -> Length:
        return Combined("sum", self.lengths)

    def element(self, ti: TaskInstance, position: int) -> Any:
        for arg, size in self._sized(ti):
            if position < size:
                return arg.element(ti, position)
            position -= size
        raise IndexError(f"{self!r} has too few elements")
