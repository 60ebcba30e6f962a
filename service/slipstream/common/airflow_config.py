"""Reads airflow.cfg and the AIRFLOW_* variables, tells which options apply, and finds their secrets."""

import re
from collections.abc import Iterator, Mapping

from slipstream.common import connections
from slipstream.common.errors import SlipstreamError
from slipstream.common.masking import is_number, is_sensitive, secrets_in

Sections = dict[str, dict[str, str]]

VARIABLE_PREFIX, CONNECTION_PREFIX = "AIRFLOW_VAR_", "AIRFLOW_CONN_"
PREFIXES = {"variable": VARIABLE_PREFIX, "connection": CONNECTION_PREFIX}
_HONOURED_SECTIONS = ("smtp", "email")
_HONOURED = {
    "core": ("default_timezone", "dag_ignore_file_syntax"),
    "scheduler": ("catchup_by_default", "create_cron_data_intervals", "use_job_schedule"),
}
_SECRET_KEY = re.compile(
    r"(password|passwd|secret|secret_key|api_key|fernet_key|token|dsn"
    r"|sql_alchemy_conn|sql_alchemy_conn_async|broker_url|result_backend|basic_auth)\Z"
)
_PASSWORD_IN_URL = re.compile(r"://[^:/@]*:([^@]+)@")


def variable_name(section: str, key: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_').upper()}__{key.upper()}"


def parse(content: bytes, path: str) -> Sections:
    import configparser

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise SlipstreamError(f"{path} is not in UTF-8") from None
    except configparser.ParsingError as error:  # its message quotes the line, which may be a secret
        line = getattr(error, "lineno", None) or error.errors[0][0]
        raise SlipstreamError(f"line {line} of {path} is not a `key = value` within a [section]") from None
    return {
        section.lower(): {key: value.replace("%%", "%") for key, value in parser[section].items()}
        for section in parser.sections()
    }


def is_honoured(section: str, key: str) -> bool:
    if section in _HONOURED_SECTIONS:
        return not key.endswith(("_cmd", "_secret"))  # these fetch a value from elsewhere
    return key in _HONOURED.get(section, ())


def secrets_of_option(key: str, value: str) -> list[str]:
    return [*secrets_in(value, sensitive=bool(_SECRET_KEY.search(key))), *_PASSWORD_IN_URL.findall(value)]


def secrets_of_variable(key: str, value: str) -> list[str]:
    return list(secrets_in(value, sensitive=is_sensitive(key)))


def numbers_in_variables(environment: Mapping[str, str]) -> set[str]:
    """The numbers that count as secrets only because an AIRFLOW_VAR_* variable holds them."""
    others = {name: value for name, value in environment.items() if not name.startswith(VARIABLE_PREFIX)}
    return set(filter(is_number, secrets_of(environment, {}))) - set(secrets_of(others, {}))


def secrets_of(environment: Mapping[str, str], sections: Sections) -> Iterator[str]:
    for options in sections.values():
        for key, value in options.items():
            yield from secrets_of_option(key, value)
    for name, value in environment.items():
        if name.startswith("AIRFLOW__"):
            yield from secrets_of_option(name.lower(), value)
        elif name.startswith(VARIABLE_PREFIX):
            yield from secrets_of_variable(name, value)
        elif name.startswith(CONNECTION_PREFIX):
            yield from _PASSWORD_IN_URL.findall(value)  # still percent-encoded, as it is in the URI
            try:
                yield from connections.secrets_of(connections.fields_of(value))
            except ValueError:
                yield value
