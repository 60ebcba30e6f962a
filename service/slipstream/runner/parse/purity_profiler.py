"""Profiles a DAG file, to tell whether it is cacheable: executing it again would give the same result."""

import dis
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import Any

from slipstream.runner.job.sources import Sources
from slipstream.runner.parse import pure_functions

_LOADS = frozenset({"LOAD_NAME", "LOAD_GLOBAL"})
_CONTAINERS = frozenset({dict, frozenset, list, set, str, tuple})
_OWN, _TRUSTED, _OTHER = "own", "trusted", "other"  # where code comes from


class Purity:
    """Code in the DAG folder may call only what `pure` lists, and no code may read external state.

    Imports of libraries are not profiled: a cacheable file may import only those that are fork-safe.
    """

    def __init__(self, sources: Sources) -> None:
        self._is_cacheable = True
        self._sources = sources
        self._watching = False
        self._over = False
        self._origins: dict[object, str] = {}  # by file
        self._inspected: set[CodeType] = set()

    def resume(self) -> None:
        if not self._over:
            self._watching = True
            sys.setprofile(self._profile)

    def pause(self) -> bool:
        """Returns whether it was watching."""
        was_watching, self._watching = self._watching, False
        if was_watching:
            sys.setprofile(None)
        return was_watching

    def conclude(self) -> bool:
        self.pause()
        self._over = True
        return self._is_cacheable

    def mark_uncacheable(self) -> None:
        if not self._over:
            self._is_cacheable = False
            self.conclude()

    def saw_event(self) -> None:
        """Called for each audit event, other than those that are pure."""
        if self._watching:
            self._mark_uncacheable_unless_exempt(sys._getframe())

    def _profile(self, frame: FrameType, event: str, argument: Any) -> None:
        """It is called thousands of times for each task of the file, so it decides what it can by module."""
        if event == "c_return":
            return
        origin = self._origins.get(frame.f_globals.get("__file__")) or self._origin_of(frame)
        if event == "c_call":
            if origin is _OWN:
                if not pure_functions.is_pure_builtin(argument):
                    self.mark_uncacheable()
            elif type(argument.__self__) not in _CONTAINERS and pure_functions.reads_external_state(argument):
                self._mark_uncacheable_unless_exempt(frame)
        elif origin is _TRUSTED:
            return
        elif event == "call":
            if origin is _OTHER:
                self._check_call(frame)
        elif event == "return" and origin is _OWN and frame.f_code not in self._inspected:
            self._inspected.add(frame.f_code)
            self._check_names(frame)

    def _origin_of(self, frame: FrameType) -> str:
        # By its globals, so that code which dataclasses generate for the folder counts too.
        file = frame.f_globals.get("__file__")
        if not isinstance(file, str):
            return _OTHER
        if file not in self._origins:
            foreign = _TRUSTED if pure_functions.is_pure_module(_module_of(frame)) else _OTHER
            self._origins[file] = foreign if self._sources.name_of(file) is None else _OWN
        return self._origins[file]

    def _is_own(self, frame: FrameType) -> bool:
        return self._origin_of(frame) is _OWN

    def _check_call(self, frame: FrameType) -> None:
        module = _module_of(frame)
        if frame.f_back and self._is_own(frame.f_back):
            if not pure_functions.is_pure_function(module, frame.f_code.co_name):
                self.mark_uncacheable()
        elif not pure_functions.is_transparent(module):
            self._mark_uncacheable_unless_exempt(frame)

    def _check_names(self, frame: FrameType) -> None:
        """The profiler misses calls of C types, of Cython functions, and those that C code makes."""
        mentions_clock = not pure_functions.CLOCK_METHODS.isdisjoint(frame.f_code.co_names)
        if mentions_clock or not all(map(self._is_harmless, _values_used(frame))):
            self.mark_uncacheable()

    def _is_harmless(self, value: object) -> bool:
        if isinstance(value, BuiltinFunctionType):
            return pure_functions.is_pure_builtin(value)
        if isinstance(value, ModuleType):
            module = value.__name__
        else:
            module = (value if isinstance(value, type) else type(value)).__module__
        places = places_of(sys.modules.get(module))
        return pure_functions.may_be_named(module) or any(self._sources.name_of(place) for place in places)

    def _mark_uncacheable_unless_exempt(self, frame: FrameType | None) -> None:
        while frame and not self._is_own(frame):
            if pure_functions.is_exempt(_module_of(frame)):
                return
            frame = frame.f_back
        if frame:  # otherwise the file has finished, and the call came from Slipstream itself
            self.mark_uncacheable()


def places_of(module: ModuleType | None) -> list[str]:
    """Where a module came from. One that is built in, or that a hook made, has no place."""
    names = getattr(module, "__dict__", {})  # asking for an attribute could set off a lazy module
    return [names["__file__"]] if names.get("__file__") else list(names.get("__path__") or ())


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _values_used(frame: FrameType) -> Iterator[object]:
    value = None
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.opname in _LOADS:
            value = frame.f_globals.get(instruction.argval)
        elif instruction.opname == "LOAD_ATTR" and isinstance(value, ModuleType):
            value = vars(value).get(instruction.argval)
        else:
            value = None
        if value is not None:
            yield value
    if frame.f_locals is not frame.f_globals:
        yield from frame.f_locals.values()
