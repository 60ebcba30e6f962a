"""Executes a DAG file once, to learn its DAGs and how much of the work a parent may do ahead."""

import json

from msgspec.structs import replace

from slipstream.compat.evidence import shown
from slipstream.core.jobs import Parsed, ParseJob, Program
from slipstream.core.spec import DagSpec
from slipstream.runner import numerics
from slipstream.runner.observation import Observation
from slipstream.runner.workspace import Workspace
from slipstream.sdk import execution
from slipstream.sdk.dag import DAG
from slipstream.sdk.describe import describe
from slipstream.sdk.masking import known, mask


def load(workspace: Workspace, job: ParseJob) -> tuple[Parsed, list[DAG]]:
    sources = workspace.sources
    sources.pin({}, job.snapshot)
    if job.source:
        sources.pin_file(job.file, *job.source)
    inherited = set() if job.inspects else workspace.inherited
    with Observation(workspace, inherited) as seen:
        if job.inspects:  # no task will run, so it matters neither if the file is plain nor what it inherits
            seen.purity.refute()
        dags = seen.collect(job.file)
        pinned = {name: digest for name, digest in sources.loaded.items() if digest}
        texts = [sources.read(sources.path_of(name)) or b"" for name in sources.loaded]
        evidence = shown(texts)
        specs = tuple(describe(dag, f"{sources.folder}/{job.file}", evidence) for dag in dags)
        for dag in () if job.inspects else dags:
            execution.warm(dag, compiles=False)  # only to learn what it imports
    program = Program(
        file=job.file,
        sources=pinned,
        plain=seen.is_repeatable and not seen.settings,
        plain_given_settings=seen.is_repeatable and bool(seen.settings),
        preload=seen.libraries.to_preload(texts),
        sets_environment=seen.libraries.environment_set,
        shares_numerics=not job.inspects and numerics.may_import_ahead(texts),
    )
    reads = {name for path in seen.opened.copy() if (name := sources.name_of(path))} - pinned.keys()
    return Parsed(dags=tuple(map(_masked, specs)), program=program, reads=tuple(sorted(reads))), dags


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
