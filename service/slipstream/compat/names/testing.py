"""What test suites import."""

_HELPERS = "slipstream.testing.helpers"

RENAMED = {
    "DagBag": ("slipstream.testing.dagbag", "DagBag"),
    "check_cycle": (_HELPERS, "check_cycle"),
    "initdb": (_HELPERS, "prepare_database"),
    "resetdb": (_HELPERS, "resetdb"),
}

OFFERS = {
    "dag_processing.dagbag": "DagBag BundleDagBag=DagBag",
    "models": "DagBag",
    "models.dagbag": "DagBag",
    "utils.dag_cycle_tester": "check_cycle test_cycle=check_cycle",
    "utils.db": "initdb upgradedb=initdb resetdb",
}
