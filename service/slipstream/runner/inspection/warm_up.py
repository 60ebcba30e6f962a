"""Warms up the inspections in the fork server for the parses of `slipstream check`, which imports this."""

from slipstream.runner.inspection import diagnostics_about
from slipstream.runner.inspection.places import Places
from slipstream.runner.parse import warm_up


def _warm_up() -> None:
    places = Places(warm_up.SOURCES, warm_up.FILE)
    for dag, spec in warm_up.samples():
        list(diagnostics_about(dag, spec, places))


_warm_up()
