"""Every route and every action asks the one rule, and names the DAG that it acts on."""

import inspect
import pkgutil
from collections import Counter
from importlib import import_module
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest
from aiohttp.test_utils import make_mocked_request

from slipstream import actions
from slipstream.actions import (
    backfill,
    backfill_control,
    cleaning,
    deleting,
    missing_runs,
    next_runs,
    rerun,
    run_endings,
    trigger,
)
from slipstream.api.app import ROUTES
from slipstream.api.assets import assets
from slipstream.api.auth import guard
from slipstream.api.dags import backfills, dags
from slipstream.common.errors import ForbiddenError
from slipstream.core import access
from slipstream.core.access import Action, Role, User

USER = User("ada", Role.ADMIN)
THEIRS = Mock(dag_id="theirs", dag_ids=["mine", "theirs"])  # a DAG, a selection, a backfill or a cleaning
# Each with the action that it must ask for, and its arguments after the context and the user.
CALLS = {
    backfill.plan: (Action.BACKFILL, THEIRS, THEIRS),
    backfill.create: (Action.BACKFILL, THEIRS, THEIRS),
    backfill_control.set_paused: (Action.BACKFILL, 7),
    backfill_control.preview_cancel: (Action.BACKFILL, 7),
    backfill_control.cancel: (Action.BACKFILL, 7),
    cleaning.clean_some: (Action.CLEAN_HISTORY, THEIRS, cleaning.Place(), Counter()),
    deleting.delete_run: (Action.DELETE_RUN, "theirs", "run"),
    deleting.delete_dag: (Action.DELETE_DAG, "theirs"),
    missing_runs.find_gaps: (Action.READ_DAGS, THEIRS, None, None),
    next_runs.preview: (Action.READ_DAGS, THEIRS, 1),
    rerun.clear: (Action.CLEAR, THEIRS, None),
    rerun.mark_tasks: (Action.MARK, THEIRS, None),
    run_endings.mark_run: (Action.MARK, "theirs", "run", None),
    run_endings.cancel_run: (Action.CANCEL, "theirs", "run"),
    trigger.trigger: (Action.TRIGGER, THEIRS, None),
    trigger.triggered_before: (Action.TRIGGER, "theirs", None),
}
# These only read or tidy up, for an action or a route that has been authorized.
HELPERS = {"check_reruns", "load_problem", "runnable_dag", "remove_discarded_logs"}


@pytest.fixture
def refused(monkeypatch):
    """Replaces the rule with one that allows only the DAG `mine`, and records what it refuses."""
    found = []

    def may(user, action, dag_id):
        if dag_id != "mine":
            found.append((user, action, dag_id))
        return dag_id == "mine"

    monkeypatch.setattr(access, "may", may)
    return found


@pytest.fixture
def context():
    context = MagicMock()
    context.database.api.acquire().__aenter__.return_value = MagicMock()
    return context


def test_each_action_has_a_role():
    assert set(access.LOWEST_ROLE) == set(Action)


def test_no_action_is_left_out_of_these_tests():
    found = set()
    for module in pkgutil.walk_packages(actions.__path__, "slipstream.actions."):
        for name, function in inspect.getmembers(import_module(module.name), inspect.iscoroutinefunction):
            takes = inspect.signature(function).parameters.keys()
            is_own = function.__module__ == module.name and not name.startswith("_")
            if is_own and "context" in takes and not takes & {"connection", "db"} and name not in HELPERS:
                found.add(function)
    assert found == CALLS.keys()


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)
async def test_an_action_is_refused_for_the_dag_that_it_acts_on(function, context, refused, monkeypatch):
    monkeypatch.setattr(backfill_control.backfills, "lock_backfill", AsyncMock(return_value=THEIRS))
    action, *arguments = CALLS[function]
    flags = dict.fromkeys(inspect.signature(function).parameters.keys() & {"dry_run", "paused"}, True)
    with pytest.raises(ForbiddenError):
        await function(context, USER, *arguments, **flags)
    assert refused == [(USER, action, "theirs")]


async def test_a_route_whose_path_names_no_dag_is_refused_for_any_that_it_touches(
    context, refused, monkeypatch
):
    monkeypatch.setattr(assets.catalogue, "dequeue", AsyncMock(return_value=[("mine", "a"), ("theirs", "a")]))
    page = Mock(filters={"dag_id_pattern": "~"})
    page.listing.rows = AsyncMock(return_value=[{"dag_id": "mine"}, {"dag_id": "theirs"}])
    for action, handler, *arguments in (
        (Action.EDIT_ASSET_EVENTS, assets.empty_queues_of_asset, 7),
        (Action.PAUSE, dags.patch_dags, page, dags.DagPatch(is_paused=True)),
        (Action.BACKFILL, backfills.preview_backfill, THEIRS),
    ):
        with pytest.raises(ForbiddenError):
            await handler(context, USER, *arguments)
        assert refused.pop() == (USER, action, "theirs")


async def test_a_route_is_refused_for_the_dag_in_its_path(refused, monkeypatch):
    monkeypatch.setattr(guard, "identify", AsyncMock(return_value=Mock(user=USER)))
    for route in filter(lambda route: route.action, ROUTES):
        monkeypatch.setattr(guard, "route_of", Mock(return_value=route))
        dag_id = "theirs" if "{dag_id}" in route.path else None
        request = make_mocked_request(route.method, "/", match_info={"dag_id": dag_id} if dag_id else {})
        with pytest.raises(ForbiddenError):
            await guard.require_login(request, AsyncMock())
        assert refused.pop() == (USER, route.action, dag_id)


def test_a_route_that_changes_something_names_an_action_that_does():
    reading = {None, Action.FOLLOW_RUN, *(action for action in Action if action.name.startswith("READ_"))}
    assert {
        route.function.__name__ for route in ROUTES if route.method != "GET" and route.action in reading
    } == {
        # These check a password or a worker's token themselves.
        "create_login_token",
        "log_in",
        "log_out",
        "serve_worker",
        # These only read, and have a body.
        "list_runs_by_body",
        "list_instances_by_body",
        "parse_markdown",
    }
