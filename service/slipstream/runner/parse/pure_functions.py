"""Lists what a cacheable DAG file may do at its top level. A missing entry only costs some speed."""

import sys
from functools import cache
from types import BuiltinFunctionType, ModuleType


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CLOCK_METHODS = _words("now utcnow today")
AUDIT_EVENTS = _words("""
    builtins.id code.__new__ compile exec function.__new__ import object.__delattr__ object.__getattr__
    object.__setattr__ sys._getframe sys._getframemodulename sys.setprofile
""")

# Python code that the file may call. It is still profiled, so `pendulum.now()` is detected.
_PURE_PACKAGES = _words("""
    __future__ _collections_abc _strptime abc annotationlib collections contextlib copy dataclasses dateutil
    enum functools json pendulum re reprlib slipstream string textwrap types typing typing_extensions
""")
_PATH_STRING_WORK = _words("""
    __new__ __init__ __truediv__ __rtruediv__ __str__ __fspath__ __eq__ __hash__ __getitem__ abspath absolute
    as_posix basename dirname isabs join joinpath name normpath parent parents parts relative_to relpath
    split splitext stem suffix with_name with_suffix
""")
_PURE_FUNCTIONS = {
    "logging": _words("getLogger"),
    "os": _words("getenv __getitem__ __contains__ __iter__"),
    "pathlib": _PATH_STRING_WORK,
    "posixpath": _PATH_STRING_WORK,
}

_PURE_BUILTINS = _words("""
    __build_class__ abs all any ascii bin callable chr divmod format getattr globals hasattr hex isinstance
    issubclass iter len locals max min next oct ord pow repr round setattr sorted sum vars
""")
_PURE_C_MODULES = _words("_abc _functools _operator _typing math")
# Their types' methods are pure, apart from the clock's.
_VALUE_MODULES = _words("builtins collections datetime decimal itertools re zoneinfo")

_IMPURE_C_MODULES = _words("_io _locale _random _signal _socket _thread _uuid grp io posix pwd select time")
_PURE_NAMES_IN_IMPURE_MODULES = _words("""
    __enter__ __exit__ _path_normpath _path_splitroot_ex acquire allocate_lock fspath get_ident getvalue
    release
""")

# They read only what is installed, or the text of the code itself.
_EXEMPT_PACKAGES = _words("_frozen_importlib importlib inspect linecache warnings zoneinfo")
_EXEMPT_MODULES = (
    "pendulum.tz.timezone",
    "slipstream.runner.job.sources",
    "slipstream.runner.forkserver.import_log",
)
# Libraries that the SDK uses, and whose compiled code reads no external state unseen by the profiler.
_TRANSPARENT_PACKAGES = _PURE_PACKAGES | _words("croniter jinja2 markupsafe msgspec six")
_NAMEABLE_PACKAGES = _PURE_PACKAGES | _VALUE_MODULES | _PURE_C_MODULES | _words("airflow operator sys")


def _package(module: str) -> str:
    return module.partition(".")[0]


def is_pure_module(module: str) -> bool:
    return _package(module) in _PURE_PACKAGES or _is_interpreter_internal(module)


def is_pure_function(module: str, name: str) -> bool:
    return name in _PURE_FUNCTIONS.get(_package(module), ()) or is_pure_module(module)


def _is_interpreter_internal(module: str) -> bool:
    return module.startswith(("importlib._bootstrap", "_frozen_importlib", "namedtuple_"))


def is_pure_builtin(function: BuiltinFunctionType) -> bool:
    module = _module_of(function)
    if not isinstance(function.__self__, ModuleType):
        return module in _VALUE_MODULES and function.__name__ not in CLOCK_METHODS
    if module == "builtins":
        return function.__name__ in _PURE_BUILTINS
    return module in _PURE_C_MODULES or function.__name__ == "fspath"


def reads_external_state(function: BuiltinFunctionType) -> bool:
    name = function.__name__
    return name in CLOCK_METHODS or (
        name not in _PURE_NAMES_IN_IMPURE_MODULES and _module_of(function) in _IMPURE_C_MODULES
    )


def _module_of(function: BuiltinFunctionType) -> str:
    """The module that has a C function, or the type that defines a C method."""
    owner = function.__self__
    if isinstance(owner, ModuleType):
        return owner.__name__
    if owner is None:  # a static method, such as str.maketrans
        return "builtins" if function.__qualname__.startswith(("str.", "bytes.")) else ""
    return _defining_module(owner if isinstance(owner, type) else type(owner), function.__name__)


def _defining_module(kind: type, method: str) -> str:
    # The last, because a subclass written in Python may have wrapped the method.
    return next((base.__module__ for base in reversed(kind.__mro__) if method in vars(base)), "builtins")


@cache
def is_transparent(module: str) -> bool:
    package = _package(module)
    return (
        package in _TRANSPARENT_PACKAGES
        or package in sys.stdlib_module_names
        or _is_interpreter_internal(module)
    )


def is_exempt(module: str) -> bool:
    return module in _EXEMPT_MODULES or _package(module) in _EXEMPT_PACKAGES


def may_be_named(module: str) -> bool:
    return _package(module) in _NAMEABLE_PACKAGES or _package(module) in _PURE_FUNCTIONS
