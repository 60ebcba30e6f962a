"""Every route, and the role that it needs. A new route fails here until somebody has decided its role."""

import re
from pathlib import Path
from unittest.mock import Mock

import aiohttp
import pytest
from aiohttp.test_utils import make_mocked_request

from slipstream.api.app import make_app
from slipstream.core.settings import Settings
from slipstream.ui import pages
from tests.support.visitors import Visitor, add_user, basic, bearer

ROLES = ["nobody", "viewer", "operator", "admin"]
SHORT = {"TASK": "RUN/taskInstances/*", "RUN": "DAG/dagRuns/*", "DAG": "dags/*"}
# A line has the methods and then the path, in which * is a variable. HEAD goes with GET.
TABLE = {
    "nobody": """
        GET /
        GET /*
        GET /DAG
        GET /DAG/runs/*/tasks/*
        GET /DAG/runs/*/tasks/*/mapped/*
        GET /assets/*
        GET /dags
        GET /static/*/*
        GET /api/v1/health
        GET /api/v2/monitor/health
        GET /api/v2/version
        POST /auth/login
        POST /auth/logout
        POST /auth/token
        GET /health
        GET /health/live
        GET /openapi.json
    """,
    "worker": "POST /worker",  # which no login has
    "viewer": """
        GET /api/v2/workers
        GET /api/v2/overview
        GET /api/v2/overview/dags
        GET /api/v2/DAG/structure
        GET /api/v2/RUN/progress
        GET /api/v2/RUN/timeline
        GET /api/v1/DAG
        GET /api/v1/DAG/dagRuns
        GET /api/v1/DAG/tasks
        GET /api/v1/RUN
        GET /api/v1/RUN/taskInstances
        GET /api/v1/TASK
        GET /api/v1/TASK/*
        GET /api/v1/TASK/listMapped
        GET /api/v1/TASK/logs/*
        GET /api/v1/TASK/xcomEntries
        GET /api/v1/TASK/xcomEntries/*
        GET /api/v1/dags
        GET /api/v2/DAG
        GET /api/v2/DAG/assets/*/queuedEvents
        GET /api/v2/DAG/assets/queuedEvents
        GET /api/v2/DAG/dagRuns
        POST /api/v2/DAG/dagRuns/list
        GET /api/v2/DAG/dagVersions
        GET /api/v2/DAG/dagVersions/*
        GET /api/v2/DAG/details
        GET /api/v2/DAG/calendar
        GET /api/v2/DAG/droppedTicks
        GET /api/v2/DAG/durations
        GET /api/v2/DAG/grid
        GET /api/v2/DAG/schedule
        GET /api/v2/DAG/taskDocs
        GET /api/v2/DAG/tasks
        GET /api/v2/DAG/tasks/*
        GET /api/v2/DAG/why
        GET /api/v2/RUN
        GET /api/v2/RUN/callbacks
        GET /api/v2/RUN/callbacks/logs/*
        GET /api/v2/RUN/hitlDetails
        GET /api/v2/RUN/taskInstances
        POST /api/v2/RUN/taskInstances/list
        GET /api/v2/RUN/upstreamAssetEvents
        POST /api/v2/RUN/tokens
        GET /api/v2/RUN/wait
        GET /api/v2/RUN/why
        GET /api/v2/TASK
        GET /api/v2/TASK/*
        GET /api/v2/TASK/*/dependencies
        GET /api/v2/TASK/*/hitlDetails
        GET /api/v2/TASK/*/tries
        GET /api/v2/TASK/*/tries/*
        GET /api/v2/TASK/dependencies
        GET /api/v2/TASK/listMapped
        GET /api/v2/TASK/logs/*
        GET /api/v2/TASK/logs/*/download
        GET /api/v2/TASK/logs/*/follow
        GET /api/v2/TASK/logs/*/range
        GET /api/v2/TASK/logs/*/search
        GET /api/v2/TASK/tries
        GET /api/v2/TASK/tries/*
        GET /api/v2/TASK/why
        GET /api/v2/TASK/xcomEntries
        GET /api/v2/TASK/xcomEntries/*
        GET /api/v2/TASK/xcomPreviews
        GET /api/v2/assets
        GET /api/v2/assets/*
        GET /api/v2/assets/*/queuedEvents
        GET /api/v2/assets/aliases
        GET /api/v2/assets/aliases/*
        GET /api/v2/assets/events
        GET /api/v2/backfills
        GET /api/v2/backfills/*
        GET /api/v2/dagSources/*
        GET /api/v2/dagSources/*/diff
        GET /api/v2/dagSources/*/highlighted
        GET /api/v2/dagStats
        GET /api/v2/dagTags
        GET /api/v2/dagWarnings
        GET /api/v2/dags
        GET /api/v2/events
        GET /api/v2/importErrors
        GET /api/v2/importErrors/*
        POST /api/v2/markdown
        GET /api/v2/me
        PUT /api/v2/me/password
        GET /api/v2/monitor/heartbeats
        GET /api/v2/pools
        GET /api/v2/pools/*
        GET POST /api/v2/tokens
        DELETE /api/v2/tokens/*
        GET /metrics
        GET /api/v2/storage
    """,
    "operator": """
        PATCH /api/v1/DAG
        POST /api/v1/DAG/clearTaskInstances
        POST /api/v1/DAG/dagRuns
        POST /api/v1/DAG/updateTaskInstancesState
        DELETE PATCH /api/v1/RUN
        POST /api/v1/RUN/clear
        PATCH /api/v1/TASK
        PATCH /api/v1/TASK/*
        PATCH /api/v1/dags
        PATCH /api/v2/DAG
        DELETE /api/v2/DAG/assets/*/queuedEvents
        DELETE /api/v2/DAG/assets/queuedEvents
        POST /api/v2/DAG/clearTaskInstances
        POST /api/v2/DAG/dagRuns
        DELETE PATCH /api/v2/RUN
        POST /api/v2/RUN/cancel
        POST /api/v2/RUN/cancel/dry_run
        POST /api/v2/RUN/clear
        PATCH /api/v2/RUN/dry_run
        PATCH /api/v2/RUN/taskGroupInstances/*
        PATCH /api/v2/RUN/taskGroupInstances/*/dry_run
        PATCH /api/v2/TASK
        PATCH /api/v2/TASK/*
        PATCH /api/v2/TASK/*/dry_run
        PATCH /api/v2/TASK/*/hitlDetails
        PATCH /api/v2/TASK/dry_run
        POST /api/v2/assets/*/materialize
        DELETE /api/v2/assets/*/queuedEvents
        POST /api/v2/assets/events
        POST /api/v2/backfills
        PUT /api/v2/backfills/*/cancel
        PUT /api/v2/backfills/*/cancel/dry_run
        PUT /api/v2/backfills/*/pause
        PUT /api/v2/backfills/*/unpause
        POST /api/v2/backfills/dry_run
        PATCH /api/v2/dags
        PUT /api/v2/parseDagFile/*
        POST PATCH /api/v2/pools
        PATCH DELETE /api/v2/pools/*
        GET /api/v2/variables
        GET /api/v2/variables/*
    """,
    "admin": """
        GET POST /api/v2/webhooks
        DELETE GET PATCH /api/v2/webhooks/*
        GET /api/v2/webhooks/*/deliveries
        GET /api/v2/webhooks/*/deliveries/*
        POST /api/v2/webhooks/*/deliveries/*/redeliver
        POST /api/v2/webhooks/*/redeliver
        POST /api/v2/webhooks/*/rotateSecret
        DELETE /api/v2/DAG
        POST /api/v2/TASK/xcomEntries
        PATCH DELETE /api/v2/TASK/xcomEntries/*
        GET POST PATCH /api/v2/connections
        GET PATCH DELETE /api/v2/connections/*
        POST /api/v2/connections/test
        POST /api/v2/storage/clean
        GET /api/v2/eventLogs
        GET /api/v2/eventLogs/*
        POST /api/v2/exports/connections
        POST /api/v2/exports/variables
        POST /api/v2/secrets/forget
        GET POST /api/v2/users
        GET PATCH DELETE /api/v2/users/*
        POST PATCH /api/v2/variables
        PATCH DELETE /api/v2/variables/*
    """,
}


def expected_roles():
    expected = {}
    for role, lines in TABLE.items():
        for *methods, path in map(str.split, lines.strip().splitlines()):
            for short, long in SHORT.items():
                path = path.replace(short, long)
            for method in methods:
                assert (method, path) not in expected
                expected[method, path] = role
    return expected


@pytest.fixture(scope="module")
def router():
    return make_app(
        Mock(settings=Settings(dags=Path(), home=Path(), parallelism=1)), Mock(), pages.routes
    ).router


def entry_of(route):
    return route.method.replace("HEAD", "GET"), re.sub(r"\{\w+\}", "*", route.resource.canonical)


async def address_of(router, route):
    """One that names nothing which exists, and that no other route takes."""
    for value in ("999999", "pools"):
        path = re.sub(r"\{\w+\}", value, route.resource.canonical)
        if (await router.resolve(make_mocked_request(route.method, path))).route is route:
            return path
    pytest.fail(f"no request reaches {route}")


def test_the_table_has_exactly_the_routes_that_there_are(router):
    assert {entry_of(route) for route in router.routes()} == expected_roles().keys()


async def test_each_route_refuses_all_who_are_below_its_role_and_nobody_else(shared, router):
    names = {role: add_user(shared, role) for role in ROLES[1:]}
    page = {"Sec-Fetch-Site": "same-origin"}
    admin = Visitor(shared.port).log_in(names["admin"])
    everywhere = [
        ("nobody", {}),
        ("nobody", bearer("wrong")),
        *((role, admin.make_token(role=role)[0].headers) for role in names),
        *(
            (role, Visitor(shared.port).log_in_as_browser(name).headers | page)
            for role, name in names.items()
        ),
    ]
    in_version_1 = [(role, basic(name)) for role, name in names.items()]
    elsewhere = [("nobody", basic(names["admin"]))]

    expected, wrong = expected_roles(), []
    routes = sorted(router.routes(), key=lambda route: route.resource.canonical == "/auth/logout")
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{shared.port}", cookie_jar=aiohttp.DummyCookieJar()
    ) as client:
        for route in routes:
            needed, path = expected[entry_of(route)], await address_of(router, route)
            logins = everywhere + (in_version_1 if path.startswith("/api/v1/") else elsewhere)
            for role, headers in logins[:1] if route.method == "HEAD" else logins:
                async with client.request(
                    route.method, path, headers=headers, allow_redirects=False
                ) as answer:
                    await answer.read()
                if needed == "worker":
                    is_right = answer.status == 401
                elif ROLES.index(role) >= ROLES.index(needed):
                    is_right = answer.status not in (401, 403) and answer.status < 500
                else:
                    is_right = answer.status == (401 if role == "nobody" else 403)
                if not is_right:
                    wrong.append(f"{route.method} {path} needs {needed}, and gave {role} {answer.status}")
    assert not wrong, "\n".join(wrong)
