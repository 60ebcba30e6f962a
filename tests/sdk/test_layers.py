"""The SDK's modules form layers, and the package has no import circles but those that Airflow's API makes.

Imports inside functions count. Those under TYPE_CHECKING do not, which import-linter can only be told for
all of its contracts at once.
"""

from graphlib import TopologicalSorter

import grimp
import pytest

SDK = "slipstream.sdk."

# From the top down. A module that is not named here is in the layer of its folder.
LAYERS = (
    "local_run",
    "execution",
    "parsing",
    "decorators assets.decorators",
    "operators sensors providers",
    "alerts",
    "authoring",
    "templating",
    "runtime assets models triggers configuration connections hooks settings storage timetables variables",
    "basics dates exceptions helpers macros params pip_settings providers.manager scope states timezone"
    " unsupported",
)

# Airflow puts these methods on objects that the code behind the methods needs in turn.
AIRFLOW_API = (
    ("authoring.dag", "decorators"),  # dag.task
    ("authoring.dag", "parsing.describe"),  # dag.validate()
    ("authoring.dag", "local_run.dag_test"),  # dag.test() and dag.cli()
    ("authoring.dag", "local_run.create_dagrun"),  # dag.create_dagrun()
    ("authoring.operator", "local_run.dag_test"),  # task.run()
    ("authoring.operator", "authoring.mapped"),  # Operator.partial()
    ("runtime.instances", "models.queries"),  # TaskInstance(task, ...)
)


@pytest.fixture(scope="module")
def imports():
    """Module -> the modules that it imports, apart from those in AIRFLOW_API."""
    graph = grimp.build_graph("slipstream", exclude_type_checking_imports=True, cache_dir=None)
    found = {module: set(graph.find_modules_directly_imported_by(module)) for module in graph.modules}
    for importer, imported in AIRFLOW_API:
        found[SDK + importer].remove(SDK + imported)  # raises for an entry that is no longer needed
    return found


def depth_of(module):
    module = module.removeprefix(SDK)
    depths = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
    return depths[module if module in depths else module.partition(".")[0]]


def test_no_module_of_the_sdk_imports_from_a_layer_above_its_own(imports):
    upwards = [
        f"{importer} -> {imported}"
        for importer, modules in imports.items()
        for imported in modules
        if importer.startswith(SDK) and imported.startswith(SDK) and depth_of(imported) < depth_of(importer)
    ]
    assert upwards == []


def test_the_package_has_no_other_circle(imports):
    TopologicalSorter(imports).prepare()  # raises a CycleError, which lists the circle
