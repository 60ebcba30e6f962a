"""Apache's provider packages: their names, the versions that we test, and what they need but do not declare.

A provider is named here as in its import path: `cncf.kubernetes` for `airflow.providers.cncf.kubernetes`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from slipstream.common.errors import SlipstreamError

PREFIX = "apache-airflow-providers-"

TESTED = {
    "amazon": "9.39.0",
    "apache.spark": "6.3.4",
    "cncf.kubernetes": "12.1.0",
    "common.compat": "1.24.0",
    "common.sql": "3.2.1",
    "docker": "4.6.1",
    "google": "22.8.0",
    "http": "6.5.0",
    "mysql": "6.7.1",
    "postgres": "7.1.2",
    "presto": "5.13.1",
    "slack": "9.11.1",
    "smtp": "3.2.3",
    "snowflake": "6.20.0",
    "sqlite": "4.3.4",
    "ssh": "7.0.1",
    "trino": "6.7.1",
}

SHORT_NAMES = {
    "aws": "amazon",
    "azure": "microsoft.azure",
    "beam": "apache.beam",
    "compat": "common.compat",
    "dbt": "dbt.cloud",
    "gcp": "google",
    "hive": "apache.hive",
    "io": "common.io",
    "k8s": "cncf.kubernetes",
    "kafka": "apache.kafka",
    "kubernetes": "cncf.kubernetes",
    "mariadb": "mysql",
    "mssql": "microsoft.mssql",
    "postgresql": "postgres",
    "spark": "apache.spark",
    "sql": "common.sql",
}

BUILT_IN = "standard"
# Providers declare these, and Slipstream takes their place.
REPLACED = ("apache-airflow", "apache-airflow-core", "apache-airflow-task-sdk", PREFIX + BUILT_IN)

# Providers import these without declaring them, since Airflow depends on them.
_UNDECLARED = (
    "attrs",
    "deprecated",
    "packaging",
    "python-slugify",
    "pytz",
    "pyyaml",
    "requests",
    "tabulate",
    "tenacity",
    "universal-pathlib>=0.3.1",
)
# The undeclared imports of particular providers, and the optional libraries that their usual work needs.
_UNDECLARED_BY_PROVIDER = {
    "amazon": ("aiobotocore>=3",),
    "cncf.kubernetes": ("sqlalchemy>=2",),
    "common.sql": ("pandas>=2.2", "sqlalchemy>=2,!=2.1.0"),
}


class SourceDriver(NamedTuple):
    """A driver that has no wheels, so that many machines cannot install it."""

    package: str
    oldest: str
    advice: str


SOURCE_DRIVERS = {
    "mysql": SourceDriver(
        "mysqlclient",
        "2.2.5",
        "It needs a C compiler and MySQL's or MariaDB's headers. On Debian or Ubuntu, run "
        "`apt-get install gcc libc6-dev libmariadb-dev pkg-config python3-dev`, and add the provider again. "
        'Until then, give MySQL connections the extra {"client": "mysql-connector-python"}.',
    ),
}

_REQUEST = re.compile(
    r"(?P<name>[a-z0-9]+(?:[-_.][a-z0-9]+)*)(?:\[(?P<extras>[-\w.,]+)\])?(?:==(?P<version>\d[\w.!+]*))?",
    re.ASCII,
)


class Request(NamedTuple):
    name: str
    extras: tuple[str, ...]
    version: str | None

    @classmethod
    def parse(cls, text: str) -> "Request":
        if not (found := _REQUEST.fullmatch(text.strip().lower())):
            raise SlipstreamError(
                f"{text!r} does not name a provider; write NAME or NAME==VERSION, such as postgres==7.1.2"
            )
        name = name_of(found["name"])
        if name == BUILT_IN:
            raise SlipstreamError("the standard provider is part of Slipstream, and is always there")
        return cls(name, tuple(filter(None, (found["extras"] or "").split(","))), found["version"])

    def requirement(self, latest: bool) -> str:
        version = self.version or (None if latest else TESTED.get(self.name))
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return package_of(self.name) + extras + (f"=={version}" if version else "")


def name_of(spelling: str) -> str:
    """A provider's name, from its short name, its import path or the name of its package."""
    dotted = re.sub(r"[-_.]+", ".", spelling.lower())
    name = dotted.removeprefix("apache.airflow.providers.").removeprefix("airflow.providers.")
    return SHORT_NAMES.get(name, name)


def package_of(name: str) -> str:
    return PREFIX + name.replace(".", "-")


def libraries_for(names: Iterable[str]) -> set[str]:
    return {*_UNDECLARED, *(library for name in names for library in _UNDECLARED_BY_PROVIDER.get(name, ()))}
