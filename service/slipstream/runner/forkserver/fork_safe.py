"""The table of libraries that a fork server may import once, for all of its tasks.

Libraries seed generators, make temporary folders, read files and start native threads while they are
imported. Watching an import cannot prove that it did none of this, so only what is listed here is shared.
`tests/runner/test_fork_safe.py` tests every entry, and fails if one is added without a test.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

from slipstream.common import providers

ANY_VERSION = ("",)


class Library(NamedTuple):
    distribution: str
    versions: tuple[str, ...]  # the release series that were tested: "2.4." stands for 2.4.0, 2.4.1 and so on
    modules: tuple[str, ...]  # each with its submodules
    variables: tuple[str, ...] = ()  # prefixes of the environment variables that it reads at import
    after_fork: Callable[[], None] | None = None


def _reseed_numpy() -> None:
    if generator := sys.modules.get("numpy.random"):
        generator.seed()


def _reseed_aiohttp() -> None:
    """The generator of websocket masks is the default value of an argument."""
    sys.modules["aiohttp.http_websocket"].WebSocketWriter.__init__.__kwdefaults__["random"].seed()


def _reseed_more_itertools() -> None:
    sys.modules["more_itertools.recipes"]._private_randrange.__self__.seed()


def _provider(name: str) -> Library:
    series = providers.TESTED[name].rpartition(".")[0]
    variables = ("AIRFLOW__", "AIRFLOW_CONFIG", "AIRFLOW_HOME")
    return Library(providers.package_of(name), (f"{series}.",), (f"airflow.providers.{name}",), variables)


# The SDK imports these itself, so they are tested at every version that Slipstream can be installed with.
SDK_DEPENDENCIES = (
    Library("attrs", ANY_VERSION, ("attr", "attrs")),
    Library("cloudpickle", ANY_VERSION, ("cloudpickle",)),
    Library("croniter", ANY_VERSION, ("croniter",)),
    Library("jinja2", ANY_VERSION, ("jinja2",)),
    Library("jsonschema", ANY_VERSION, ("jsonschema",)),
    Library("jsonschema-specifications", ANY_VERSION, ("jsonschema_specifications",)),
    Library("markupsafe", ANY_VERSION, ("markupsafe",)),
    Library("msgspec", ANY_VERSION, ("msgspec",)),
    Library("pendulum", ANY_VERSION, ("pendulum",), ("PENDULUM_",)),
    Library("python-dateutil", ANY_VERSION, ("dateutil",)),
    Library("pyyaml", ANY_VERSION, ("yaml",)),
    Library("referencing", ANY_VERSION, ("referencing",)),
    Library("rfc3339-validator", ANY_VERSION, ("rfc3339_validator",)),
    Library("rpds-py", ANY_VERSION, ("rpds",)),
    Library("six", ANY_VERSION, ("six",)),
    Library("typing-extensions", ANY_VERSION, ("typing_extensions",)),
    Library("tzdata", ANY_VERSION, ("tzdata",)),
)

_MATH_VARIABLES = ("NPY_", "NUMPY_", "OMP_", "OPENBLAS_", "GOTO", "MKL_", "BLIS_", "VECLIB_")
_PROVIDERS = ("amazon", "common.compat", "common.sql", "http", "mysql", "postgres", "slack", "smtp", "sqlite")

LIBRARIES = (
    *SDK_DEPENDENCIES,
    *map(_provider, _PROVIDERS),
    # Data frames.
    Library("numpy", ("2.4.", "2.5.", "2.6."), ("numpy",), _MATH_VARIABLES, _reseed_numpy),
    Library("pandas", ("3.1.",), ("pandas",), ("PANDAS_",)),
    Library("pyarrow", ("27.",), ("pyarrow",), ("ARROW_", "PYARROW_", "MIMALLOC_", "JE_ARROW_", "SSL_CERT_")),
    Library("pytz", ANY_VERSION, ("pytz",), ("PYTZ_",)),  # its versions are those of its data
    # HTTP.
    Library("aiohappyeyeballs", ("2.",), ("aiohappyeyeballs",)),
    Library(
        "aiohttp",
        ("3.14.",),
        ("aiohttp",),
        ("AIOHTTP_", "PYTHONASYNCIODEBUG", "SSLKEYLOGFILE", "SSL_CERT_"),
        _reseed_aiohttp,
    ),
    Library("aiosignal", ("1.",), ("aiosignal",)),
    Library("certifi", ANY_VERSION, ("certifi",)),  # its versions are those of its data
    Library("charset-normalizer", ("3.",), ("charset_normalizer",)),
    Library("frozenlist", ("1.",), ("frozenlist",), ("FROZENLIST_",)),
    Library("idna", ("3.",), ("idna",)),
    Library("multidict", ("7.",), ("multidict",), ("MULTIDICT_",)),
    Library("propcache", ("0.5.",), ("propcache",), ("PROPCACHE_",)),
    Library("requests", ("2.34.",), ("requests",)),
    Library("requests-toolbelt", ("1.",), ("requests_toolbelt",)),
    Library("urllib3", ("2.",), ("urllib3",)),
    Library("yarl", ("1.",), ("yarl",), ("YARL_",)),
    # Amazon, Slack and mail.
    Library("aiosmtplib", ("5.",), ("aiosmtplib",)),
    Library("boto3", ("1.",), ("boto3",)),
    Library("botocore", ("1.",), ("botocore",), ("HOME", "BOTO_")),
    Library("jmespath", ("1.",), ("jmespath",)),
    Library("s3transfer", ("0.19.",), ("s3transfer",)),
    Library("slack-sdk", ("3.",), ("slack_sdk",)),
    # Databases.
    Library("greenlet", ("3.",), ("greenlet",)),
    Library("mysql-connector-python", ("26.",), ("mysql", "_mysql_connector")),
    Library("mysqlclient", ("2.",), ("MySQLdb",)),
    Library("psycopg", ("3.3.",), ("psycopg", "psycopg_binary"), ("PSYCOPG_",)),
    Library("psycopg2-binary", ("2.9.",), ("psycopg2",)),
    Library("pymysql", ("1.",), ("pymysql",), ("USER", "LOGNAME", "LNAME")),
    Library("sqlalchemy", ("2.1.",), ("sqlalchemy",)),
    Library("sqlparse", ("0.6.",), ("sqlparse",)),
    # What those import.
    Library("annotated-types", ("0.9.",), ("annotated_types",)),
    Library("asgiref", ("3.",), ("asgiref",)),
    Library("cffi", ("2.",), ("_cffi_backend",)),
    Library("cryptography", ("51.",), ("cryptography",), ("CRYPTOGRAPHY_", "OPENSSL_")),
    Library("methodtools", ("0.4.",), ("methodtools",)),
    Library("more-itertools", ("11.",), ("more_itertools",), after_fork=_reseed_more_itertools),
    Library("packaging", ("26.",), ("packaging",)),
    Library("pydantic", ("2.14.",), ("pydantic", "pydantic_core"), ("PYDANTIC_",)),
    Library("python-slugify", ("10.",), ("slugify",)),
    Library("tenacity", ("9.",), ("tenacity",)),
    Library("typing-inspection", ("0.4.",), ("typing_inspection",)),
    Library("wirerope", ("1.",), ("wirerope",)),
)
