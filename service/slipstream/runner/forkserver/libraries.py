"""Which modules a fork server may hold: the standard library, the SDK, and the fork-safe libraries."""

import os
import site
import sys
import sysconfig
from functools import cache
from importlib.machinery import ModuleSpec

from slipstream.core.settings import PRELOAD_VARIABLE
from slipstream.runner.forkserver.fork_safe import ANY_VERSION, LIBRARIES, SDK_DEPENDENCIES, Library
from slipstream.runner.job.importer import FolderLoader
from slipstream.runner.job.sources import PACKAGE

PROVIDERS = "airflow.providers."

_SITE_FOLDERS = tuple(f"{path}/" for path in (*site.getsitepackages(), site.USER_SITE) if path)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
_ORIGINS_WITHOUT_A_FILE = (None, "built-in", "frozen", "slipstream")  # None is a namespace package's
_PROVIDER_INFO = ".get_provider_info"
_READ_BY_THE_SDK_ONLY = ("AIRFLOW_CONN_", "AIRFLOW_VAR_", "AIRFLOW_CTX_")

# What `--preload` adds. Nobody knows which variables those libraries read, so any variable counts.
_PRELOAD = os.environ.get(PRELOAD_VARIABLE, "").replace(",", " ").split()
USERS_LIBRARIES = Library("", ANY_VERSION, tuple(_PRELOAD), ("",))
_BY_MODULE = {module: library for library in (*LIBRARIES, USERS_LIBRARIES) for module in library.modules}
_VARIABLES = tuple({prefix for library in _BY_MODULE.values() for prefix in library.variables})


def library_of(module: str) -> Library | None:
    while module and module not in _BY_MODULE:
        module = module.rpartition(".")[0]
    return _BY_MODULE.get(module)


def is_optional_library(module: str) -> bool:
    """Whether the module belongs to a listed library other than those that the SDK itself imports."""
    library = library_of(module)
    return library is not None and library not in SDK_DEPENDENCIES


def is_read_at_import(variable: str) -> bool:
    return variable.startswith(_VARIABLES) and not variable.startswith(_READ_BY_THE_SDK_ONLY)


def is_listed(module: str) -> bool:
    """Decides by the name alone. `is_fork_safe` also looks at what was really imported under that name."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "slipstream" or library_of(module):
        return True
    is_served_by_sdk = not module.startswith(PROVIDERS) or module.startswith(f"{PROVIDERS}standard")
    return package == "airflow" and is_served_by_sdk


def is_fork_safe(module: str) -> bool:
    """Whether a module that has already been imported may be shared by forked processes."""
    spec = _spec_of(module)
    if spec and spec.origin in _ORIGINS_WITHOUT_A_FILE:
        return True
    path = str(spec.origin) if spec else ""
    if (library := library_of(module)) is USERS_LIBRARIES:
        return not is_local(module)
    if not path.startswith(_SITE_FOLDERS):
        return path.startswith((_STANDARD_LIBRARY, PACKAGE)) or bool(library and not path)
    if library:
        return library.versions == ANY_VERSION or _is_tested_version(library)
    return path.startswith(PACKAGE) or _is_provider_description(module)


def is_local(module: str) -> bool:
    """Whether it has been imported from the DAG folder."""
    return (spec := _spec_of(module)) is not None and isinstance(spec.loader, FolderLoader)


def _spec_of(module: str) -> ModuleSpec | None:
    """Reads the module's `__dict__`, since asking for an attribute could make a lazy module load."""
    return getattr(sys.modules.get(module), "__dict__", {}).get("__spec__")


@cache
def _is_tested_version(library: Library) -> bool:
    from importlib.metadata import distributions

    found = next(iter(distributions(name=library.distribution)), None)
    return found is not None and f"{found.version}.".startswith(library.versions)


def _is_provider_description(module: str) -> bool:
    """Apache generates these two modules of every provider, and reading one option imports them all."""
    return module.startswith(PROVIDERS) and (
        module.endswith(_PROVIDER_INFO) or module + _PROVIDER_INFO in sys.modules
    )
