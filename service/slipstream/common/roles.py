"""The roles of users, which decide what each may do."""

from enum import StrEnum
from typing import NamedTuple


class Role(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        return _RANKS[self] >= _RANKS[other]


_RANKS = {role: rank for rank, role in enumerate(Role)}
# Modules and data files beside a DAG file often hold credentials. The other roles read only the DAG file.
READS_ALL_FILES = Role.ADMIN


class User(NamedTuple):
    name: str
    role: Role
