"""A parse that also looks for what will go wrong later. Only `slipstream check` has this imported."""

from collections.abc import Iterator

from msgspec.structs import replace

from slipstream.core.jobs import Parsed, ParseJob, Problem
from slipstream.core.remarks import Kind, Remark, Severity
from slipstream.core.spec import DagSpec
from slipstream.core.words import storable
from slipstream.runner.inspection import flow, providers, start_dates, templates
from slipstream.runner.inspection.places import Places, Subject
from slipstream.runner.parse import load
from slipstream.runner.problems import problem_of
from slipstream.runner.workspace import PreloadedTooEarlyError, Workspace
from slipstream.sdk.dag import DAG
from slipstream.sdk.masking import mask

_INSPECTIONS = {
    "templates": templates.inspect,
    "dependencies": flow.inspect,
    "start date": start_dates.inspect,
}


def inspect(workspace: Workspace, job: ParseJob) -> Parsed | Problem:
    places = Places(workspace.sources, job.file)
    try:
        with places.recording():
            parsed, dags = load(workspace, job)
    except PreloadedTooEarlyError:
        raise
    except BaseException as error:
        problem = problem_of(error, workspace.sources, job.file)
        return replace(problem, remarks=tuple(providers.inspect(places, loaded=False)))
    remarks = [*providers.inspect(places, loaded=True)]
    for dag, spec in zip(dags, parsed.dags, strict=True):
        remarks += remarks_about(dag, spec, places)
    return replace(parsed, remarks=tuple(map(_masked, remarks)))


def remarks_about(dag: DAG, spec: DagSpec, places: Places) -> Iterator[Remark]:
    subject = Subject(dag, spec, places)
    said = set()
    for name, inspection in _INSPECTIONS.items():
        try:
            for remark in inspection(subject):
                # A loop that makes a hundred tasks makes its mistake once.
                if (key := (remark.file, remark.line, remark.message)) not in said:
                    said.add(key)
                    yield remark
        except Exception as error:  # users' properties and Jinja extensions run here
            yield subject.remark(
                Severity.WARNING,
                Kind.NOT_CHECKED,
                f"its {name} could not be checked: {type(error).__name__}: {error!s:.300}",
                "Run the DAG once, to see if a task meets the same error.",
            )


def _masked(remark: Remark) -> Remark:
    message, fix = storable(mask(remark.message)), storable(mask(remark.fix))
    return replace(remark, file=storable(remark.file), message=message, fix=fix)
