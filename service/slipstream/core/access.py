"""Who may do what. Every route and every action asks `authorize`, and no other table maps to roles."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, StrEnum, auto
from typing import NamedTuple, TypeVar, cast

from slipstream.common.errors import ForbiddenError

Shown = TypeVar("Shown", bound=Mapping[str, object])


class Role(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        return _RANKS[self] >= _RANKS[other]


_RANKS = {role: rank for rank, role in enumerate(Role)}


class RunScope(NamedTuple):
    """The one run that a run token may follow."""

    key: int
    dag_id: str
    run_id: str
    results: tuple[str, ...]  # the tasks whose return values it may read

    def check_ids(self, dag_id: str, run_id: str) -> None:
        if (dag_id, run_id) != (self.dag_id, self.run_id):
            raise self.refusal()

    def check_key(self, key: int) -> None:
        """The run may have been deleted, and its id used again, since the request logged in."""
        if key != self.key:
            raise self.refusal()

    def check_results(self, task_ids: Iterable[str]) -> None:
        if not set(task_ids).issubset(self.results):
            raise ForbiddenError(f"this token may read the result of {', '.join(self.results) or 'no task'}")

    def check_query(self, names: Iterable[str]) -> None:
        """Filters confirm guesses, and a cursor holds the values that its page is ordered by."""
        for name in names:
            if re.sub(r"^-|(_[gl]te?|(_prefix)?_pattern|(?<=_id)s)$", "", name) not in {
                "id",
                *_FOLLOWED_FIELDS,
            }:
                raise ForbiddenError(f"this token may not filter or order by {name}")

    def visible(self, key: int, shown: Shown) -> Shown:
        """The part that it may read of a run or a task instance, where `key` is the run's."""
        self.check_key(key)
        return cast(Shown, {name: value for name, value in shown.items() if name in _FOLLOWED_FIELDS})

    def refusal(self) -> ForbiddenError:
        return ForbiddenError(f"this token can only follow the run {self.run_id} of {self.dag_id}")


# Other fields hold what was not meant for a page, such as conf, notes, hosts and rendered templates.
_FOLLOWED_FIELDS = frozenset(
    {"dag_id", "dag_run_id", "state", "queued_at", "start_date", "end_date", "duration", "ending"}
    | {"task_id", "task_display_name", "map_index", "try_number", "max_tries", "retry_at"}
)


class User(NamedTuple):
    """A person who has logged in, or a part of the server that acts. The event log records the name."""

    name: str
    role: Role
    only_run: RunScope | None = None  # set for a run token, which may do nothing but `FOLLOW_RUN`


class Action(Enum):
    """What a user may be allowed to do. A preview needs the same permission as the change itself."""

    FOLLOW_RUN = auto()  # a route that names this must itself keep a run token to its `RunScope`
    SHARE_RUN = auto()  # make a run token
    READ_DAGS = auto()  # with their runs, logs, XComs, backfills and assets
    READ_SERVER = auto()  # its pools, workers, metrics and storage
    USE_OWN_ACCOUNT = auto()
    TRIGGER = auto()
    CLEAR = auto()
    MARK = auto()  # set the state or the note of a run or a task instance
    CANCEL = auto()
    DELETE_RUN = auto()
    PAUSE = auto()
    BACKFILL = auto()
    PARSE = auto()
    ANSWER = auto()
    EDIT_ASSET_EVENTS = auto()
    EDIT_POOLS = auto()
    READ_VARIABLES = auto()  # with secrets masked
    # Modules and data files beside a DAG file often hold credentials, so READ_DAGS covers only the DAG file.
    READ_ALL_FILES = auto()
    EDIT_XCOMS = auto()
    DELETE_DAG = auto()
    CLEAN_HISTORY = auto()
    MANAGE_SECRETS = auto()  # change or export variables, and do anything with connections
    MANAGE_USERS = auto()  # and their tokens
    MANAGE_WEBHOOKS = auto()  # they send any run's results to any address that the server can reach
    READ_AUDIT_LOG = auto()


LOWEST_ROLE = {
    Action.FOLLOW_RUN: Role.VIEWER,
    Action.SHARE_RUN: Role.VIEWER,
    Action.READ_DAGS: Role.VIEWER,
    Action.READ_SERVER: Role.VIEWER,
    Action.USE_OWN_ACCOUNT: Role.VIEWER,
    Action.TRIGGER: Role.OPERATOR,
    Action.CLEAR: Role.OPERATOR,
    Action.MARK: Role.OPERATOR,
    Action.CANCEL: Role.OPERATOR,
    Action.DELETE_RUN: Role.OPERATOR,
    Action.PAUSE: Role.OPERATOR,
    Action.BACKFILL: Role.OPERATOR,
    Action.PARSE: Role.OPERATOR,
    Action.ANSWER: Role.OPERATOR,
    Action.EDIT_ASSET_EVENTS: Role.OPERATOR,
    Action.EDIT_POOLS: Role.OPERATOR,
    Action.READ_VARIABLES: Role.OPERATOR,
    Action.READ_ALL_FILES: Role.ADMIN,
    Action.EDIT_XCOMS: Role.ADMIN,
    Action.DELETE_DAG: Role.ADMIN,
    Action.CLEAN_HISTORY: Role.ADMIN,
    Action.MANAGE_SECRETS: Role.ADMIN,
    Action.MANAGE_USERS: Role.ADMIN,
    Action.MANAGE_WEBHOOKS: Role.ADMIN,
    Action.READ_AUDIT_LOG: Role.ADMIN,
}


def may(user: User, action: Action, dag_id: str | None) -> bool:
    """`dag_id` is the DAG that is acted on, or None if the action concerns no single DAG.

    Each role holds for all DAGs alike.
    """
    if user.only_run and (action is not Action.FOLLOW_RUN or dag_id not in (None, user.only_run.dag_id)):
        return False
    return user.role.covers(LOWEST_ROLE[action])


def authorize(user: User, action: Action, dag_id: str | None) -> None:
    if not may(user, action, dag_id):
        if user.only_run:
            raise user.only_run.refusal()
        raise ForbiddenError(f"this needs the role {LOWEST_ROLE[action]}, and this login has {user.role}")
