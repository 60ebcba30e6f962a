"""Who may do what. Every route and every action asks `authorize`, and no other table maps to roles."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from slipstream.common.errors import ForbiddenError


class Role(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        return _RANKS[self] >= _RANKS[other]


_RANKS = {role: rank for rank, role in enumerate(Role)}


class User(NamedTuple):
    """A person who has logged in, or a part of the server that acts. The event log records the name."""

    name: str
    role: Role


class Action(Enum):
    """What a user may be allowed to do. A preview needs the same permission as the change itself."""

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
    READ_AUDIT_LOG = auto()


LOWEST_ROLE = {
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
    Action.READ_AUDIT_LOG: Role.ADMIN,
}


def may(user: User, action: Action, dag_id: str | None) -> bool:
    """`dag_id` is the DAG that is acted on, or None if the action concerns no single DAG.

    Each role holds for all DAGs alike.
    """
    return user.role.covers(LOWEST_ROLE[action])


def authorize(user: User, action: Action, dag_id: str | None) -> None:
    if not may(user, action, dag_id):
        raise ForbiddenError(f"this needs the role {LOWEST_ROLE[action]}, and this login has {user.role}")
