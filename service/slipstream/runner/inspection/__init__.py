"""A parse that also looks for what will go wrong later. It is imported only for `slipstream check`."""

from collections.abc import Iterator

from msgspec.structs import replace

from slipstream.common.words import storable
from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.diagnostics import Diagnostic, Kind, Severity
from slipstream.protocol.jobs import Parsed, ParseJob, Problem
from slipstream.runner.inspection import providers, start_dates, templates, trigger_rule_checks
from slipstream.runner.inspection.source_locations import Places, Subject
from slipstream.runner.job.workspace import PreloadedTooEarlyError, Workspace
from slipstream.runner.parse.load import load
from slipstream.runner.parse.problems import problem_of
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.runtime.masking import mask

_INSPECTIONS = {
    "templates": templates.inspect,
    "dependencies": trigger_rule_checks.inspect,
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
        return replace(problem, diagnostics=tuple(providers.inspect(places, loaded=False)))
    diagnostics = [*providers.inspect(places, loaded=True)]
    for dag, spec in zip(dags, parsed.dags, strict=True):
        diagnostics += diagnostics_about(dag, spec, places)
    return replace(parsed, diagnostics=tuple(map(_masked, diagnostics)))


def diagnostics_about(dag: DAG, spec: DagSpec, places: Places) -> Iterator[Diagnostic]:
    subject = Subject(dag, spec, places)
    reported = set()
    for name, inspection in _INSPECTIONS.items():
        try:
            for diagnostic in inspection(subject):
                # A mistake in a loop that makes a hundred tasks is reported once.
                if (key := (diagnostic.file, diagnostic.line, diagnostic.message)) not in reported:
                    reported.add(key)
                    yield diagnostic
        except Exception as error:  # users' properties and Jinja extensions run here
            yield subject.diagnostic(
                Severity.WARNING,
                Kind.NOT_CHECKED,
                f"its {name} could not be checked: {type(error).__name__}: {error!s:.300}",
                "Run the DAG once, to see if a task meets the same error.",
            )


def _masked(diagnostic: Diagnostic) -> Diagnostic:
    message, fix = storable(mask(diagnostic.message)), storable(mask(diagnostic.fix))
    return replace(diagnostic, file=storable(diagnostic.file), message=message, fix=fix)
