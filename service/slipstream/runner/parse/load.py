"""Executes a DAG file once, to learn its DAGs and how much work a fork server may do in advance."""

import ast
import json
from collections.abc import Iterator

from msgspec.structs import replace

from slipstream.common import packages
from slipstream.compat.dialect_inference import shown
from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.jobs import Parsed, ParseJob, Program
from slipstream.runner.forkserver import late_imports, libraries
from slipstream.runner.forkserver.import_log import ImportLog, preload_list
from slipstream.runner.job import run_outputs
from slipstream.runner.job.workspace import Workspace
from slipstream.runner.parse.observation import Observation
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.parsing.describe import describe
from slipstream.sdk.parsing.warming import warm
from slipstream.sdk.runtime.masking import known, mask


def load(workspace: Workspace, job: ParseJob) -> tuple[Parsed, list[DAG]]:
    sources, installed = workspace.sources, packages.stamp()
    sources.pin({}, job.snapshot)
    if job.source:
        sources.pin_file(job.file, *job.source)
    with Observation(workspace) as seen:
        if job.inspects:  # no task will run, so it does not matter whether the file is cacheable
            seen.purity.mark_uncacheable()
        try:
            dags = seen.collect(job.file)
        finally:
            workspace.check_import_settings()
        pinned = {name: digest for name, digest in sources.loaded.items() if digest}
        texts = {name: sources.read(sources.path_of(name)) or b"" for name in sources.loaded}
        evidence = shown(list(texts.values()))
        specs = tuple(describe(dag, f"{sources.folder}/{job.file}", evidence) for dag in dags)
        for dag in () if job.inspects else dags:
            warm(dag, compiles=False)  # only to learn what it imports
    program = Program(file=job.file, sources=pinned)
    if not job.inspects:
        program = _with_hints(program, workspace, seen, texts, installed)
    if warnings := _preload_warnings(workspace.import_log):
        specs = tuple(replace(spec, warnings=(*spec.warnings, *warnings)) for spec in specs)
    reads = {name for path in seen.opened.copy() if (name := sources.name_of(path))} - pinned.keys()
    return Parsed(dags=tuple(map(_masked, specs)), program=program, reads=tuple(sorted(reads))), dags


def _with_hints(
    program: Program,
    workspace: Workspace,
    seen: Observation,
    texts: dict[str, bytes],
    installed: packages.Stamp,
) -> Program:
    """Says how much of a task's work a fork server may do in advance."""
    trees = {name: ast.parse(text) for name, text in texts.items()}
    inherited = workspace.preloaded.modules
    # Importing what this process has inherited leaves no trace, so those imports are read from the source.
    named = [name for tree in trees.values() for name in _top_level_imports(tree) if name in inherited]
    preload = preload_list([*named, *seen.inherited_imports, *workspace.import_log.preloadable()])
    maybe_written = run_outputs.named_modules(trees, program.file)
    # A user's own library may be edited at any time, so a file that uses one is never cacheable.
    uses_own_library = any(libraries.library_of(name) is libraries.USERS_LIBRARIES for name in preload)
    is_repeatable = seen.is_repeatable and not maybe_written and not uses_own_library
    changes_import_settings = workspace.import_log.settings_changed()
    return replace(
        program,
        cacheable=is_repeatable and not seen.secrets,
        cacheable_given_secrets=is_repeatable and bool(seen.secrets),
        packages_changed_at=None if installed.is_recent else installed.changed_at,
        preload=preload,
        changes_import_settings=changes_import_settings,
        preloads_late_imports=not changes_import_settings and late_imports.may_preload(trees.values()),
        maybe_written=maybe_written,
    )


def _top_level_imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _top_level_imports(child)


def _preload_warnings(log: ImportLog) -> list[str]:
    """Somebody who has asked for a library to be preloaded should learn why it is not."""
    return [
        f"{each.module} is not preloaded, because it imports {unsafe[0]}, which is not known to be "
        "fork-safe. If it is, add it to --preload too."
        for each in log.imports
        if libraries.library_of(each.module) is libraries.USERS_LIBRARIES
        and (unsafe := [name for name in each.unsafe_modules() if not libraries.is_local(name)])
    ]


def _masked(spec: DagSpec) -> DagSpec:
    """A file may put a secret that it has read into what is shown. Tasks get their params from the file."""
    if not known:
        return spec
    params = json.loads(spec.params)
    for param in params.values():
        for shown_part in param.keys() & {"value", "description"}:
            param[shown_part] = json.loads(known.mask_json(json.dumps(param[shown_part])))
    return replace(
        spec,
        description=mask(spec.description),
        doc_md=mask(spec.doc_md),
        warnings=mask(spec.warnings),
        params=json.dumps(params),
        tasks=tuple(replace(task, doc_md=mask(task.doc_md)) for task in spec.tasks),
    )
