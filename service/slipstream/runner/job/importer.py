"""Imports from the DAG folder load the pinned version, under their real paths, and write nothing there."""

import os
import re
import sys
from importlib.machinery import (
    BYTECODE_SUFFIXES,
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    SourceFileLoader,
    SourcelessFileLoader,
)
from importlib.util import module_from_spec, source_hash, spec_from_file_location
from types import CodeType, ModuleType

from slipstream.core.settings import IMPORT_PATH_VARIABLE
from slipstream.runner.job.sources import Sources

DAG_MODULE_PREFIX = "unusual_prefix_"
_NOT_A_WORD = re.compile(r"\W")


def module_name_of(file: str) -> str:
    """The module name of a DAG file, in the form that Airflow uses."""
    stem = _NOT_A_WORD.sub("_", os.path.basename(file).removesuffix(".py"))
    return f"{DAG_MODULE_PREFIX}{source_hash(os.fsencode(file)).hex()}_{stem}"


class Importer:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def install(self) -> None:
        sys.path_hooks.insert(-1, self._finder)  # after the hook for zip files
        self.add_folders()

    def add_folders(self) -> None:
        for entry, finder in list(sys.path_importer_cache.items()):
            # A finder of ours may be for the folder that was the DAG folder until now.
            if isinstance(finder, _Finder) or self._sources.name_of(entry) is not None:
                del sys.path_importer_cache[entry]
        further = os.environ.get(IMPORT_PATH_VARIABLE, "").split(os.pathsep)
        for folder in (self._sources.folder, self._sources.plugins, *further):
            if folder and folder not in sys.path:
                sys.path.append(folder)  # last, as in Airflow

    def run_file(self, name: str) -> ModuleType:
        """Execute a DAG file, as a module that pickle can find."""
        path, module_name = f"{self._sources.folder}/{name}", module_name_of(name)
        loader = FolderLoader(self._sources, module_name, path)
        module = sys.modules[module_name] = module_from_spec(loader.spec())
        loader.exec_module(module)
        return module

    def forget_modules(self) -> None:
        """Unload the DAG folder's modules, so that each is executed again when it is next imported."""
        while self._sources.modules:
            package, _, leaf = (name := self._sources.modules.pop()).rpartition(".")
            sys.modules.pop(name, None)
            if holder := sys.modules.get(package):  # a namespace package would go on serving it
                vars(holder).pop(leaf, None)

    def _finder(self, entry: str) -> "_Finder":
        name = self._sources.name_of(entry)
        if name is None:
            raise ImportError("not in the DAG folder")
        return _Finder(self._sources, os.path.abspath(entry), f"{name}/" if name else "")


class FolderLoader(SourceFileLoader):
    def __init__(self, sources: Sources, fullname: str, path: str) -> None:
        super().__init__(fullname, path)
        self._sources = sources

    def spec(self) -> ModuleSpec:
        spec = spec_from_file_location(self.name, self.path, loader=self)
        assert spec
        return spec

    def get_code(self, fullname: str) -> CodeType:
        self._sources.modules.add(fullname)
        return self._sources.code(self.path)

    def get_data(self, path: str) -> bytes:
        content = self._sources.read(path)
        return super().get_data(path) if content is None else content


class _Finder(FileFinder):
    """Finds modules in the pinned version.

    What the version lacks, such as a compiled extension, is looked for on disk.
    """

    def __init__(self, sources: Sources, path: str, prefix: str) -> None:
        super().__init__(
            path,
            (ExtensionFileLoader, EXTENSION_SUFFIXES),
            (SourceFileLoader, [".py"]),
            (SourcelessFileLoader, BYTECODE_SUFFIXES),
        )
        self._sources = sources
        self._prefix = prefix

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        tail = fullname.rpartition(".")[2]
        name = self._prefix + tail
        if found := self._sources.first_of(f"{name}/__init__.py", f"{name}.py"):
            return FolderLoader(
                self._sources, fullname, f"{self.path}/{found.removeprefix(self._prefix)}"
            ).spec()
        spec = super().find_spec(fullname, target)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            return FolderLoader(self._sources, fullname, spec.origin).spec()
        if not spec and self._sources.has_folder(name):
            spec = ModuleSpec(fullname, None)  # part of a namespace package
            spec.submodule_search_locations = [f"{self.path}/{tail}"]
        return spec
