"""`make test-lowest` can test only the lower bounds that are declared."""

import tomllib

from packaging.requirements import Requirement

from tests.docs.manual import ROOT


def test_every_dependency_has_a_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    unbounded = [
        requirement.name
        for group in groups
        for requirement in map(Requirement, group)
        if not any(part.operator in (">=", "==", "~=") for part in requirement.specifier)
    ]
    assert unbounded == ["slipstream"]  # the dev extra includes the others
