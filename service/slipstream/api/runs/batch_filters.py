"""The request bodies of Airflow's batch list routes, which carry the filters that other lists take in the
query.
"""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import asdict

from slipstream.api.framework import http
from slipstream.api.framework.http import Int64, Model, Name, Several
from slipstream.api.framework.paging import Limit, Page
from slipstream.api.framework.routing import ALL
from slipstream.core.states import RunState, TaskState
from slipstream.services.context import Context
from slipstream.store.reads import listings
from slipstream.store.reads.list_queries import Listing

if TYPE_CHECKING:
    _Ranges = Model
else:
    _Ranges = msgspec.defstruct(
        "Ranges",
        [
            (name, (Name if offered.type is datetime else offered.type) | None, None)
            for name, offered in listings.RUN_RANGES.items()
        ],
        bases=(Model,),
    )


class _BatchBody(_Ranges):
    dag_ids: Several[Name] | None = None
    order_by: Name | None = None
    page_limit: Limit = 100
    page_offset: Int64 = 0

    def page(self, context: Context, listing: Listing, **path: str) -> Page:
        given = {"state" if name == "states" else name: value for name, value in asdict(self).items()}
        filters: dict[str, Any] = {name: value for name, value in path.items() if value != ALL}
        for name, offered in listing.filters.items():
            if (value := given.get(name)) is not None:
                filters[name] = http.read_date(name, value, "UTC") if offered.type is datetime else value
        if "state" in filters:
            filters["state"] = [state or "none" for state in filters["state"]]
        order_by = [self.order_by] if self.order_by else []
        return Page(context.database.api, listing, filters, self.page_limit, order_by, self.page_offset)


class RunsBody(_BatchBody):
    states: Several[RunState | None] | None = None
    conf_contains: Name | None = None
    concurrency_key: Name | None = None


class InstancesBody(_BatchBody):
    dag_run_ids: Several[Name] | None = None
    task_ids: Several[Name] | None = None
    state: Several[TaskState | None] | None = None
    pool: Several[Name] | None = None
    queue: Several[Name] | None = None
    executor: Several[Name] | None = None
