"""Imported by the parent of a check's parses, to warm up what only they do."""

from slipstream.runner import warm_up
from slipstream.runner.inspection import remarks_about
from slipstream.runner.inspection.places import Places


def _warm_up() -> None:
    places = Places(warm_up.SOURCES, warm_up.FILE)
    for dag, spec in warm_up.samples():
        list(remarks_about(dag, spec, places))


_warm_up()
