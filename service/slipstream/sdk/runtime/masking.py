"""The secrets that this process knows. The supervisor, which masks its log, is told of each new one."""

from collections.abc import Callable, Iterable
from typing import Any

from slipstream.common.masking import MASK, Masker, is_number, is_sensitive, maskable, secrets_in

known = Masker()
# Each is called with the new secrets, and with whether the server should remember them.
listeners: list[Callable[[list[str], bool], None]] = []
_remembered_numbers: set[str] = set()


def hide(secrets: Iterable[str]) -> None:
    """Register secrets. Once this returns, they are masked in whatever the task writes."""
    given = list(maskable(secrets))
    # A number that is already known from a variable has not been remembered by the server, so it is sent.
    numbers = set(filter(is_number, given)) - _remembered_numbers
    _remembered_numbers.update(numbers)
    _tell(list({*known.add(given), *numbers}), remember=True)


def hide_variable_secrets(secrets: list[str]) -> None:
    """Like `hide`, for a variable's secrets. The server does not remember those that are numbers."""
    hide(secret for secret in secrets if not is_number(secret))
    _tell(known.add(secrets), remember=False)


def _tell(secrets: list[str], *, remember: bool) -> None:
    for tell in listeners if secrets else ():
        tell(secrets, remember)


def mask_secret(secret: object, name: str | None = None) -> None:
    """With a `name`, or in a dict, only what has a sensitive name is masked."""
    sensitive = is_sensitive(name) if name else not isinstance(secret, dict)
    hide(secrets_in(secret, sensitive=sensitive))


def mask(value: Any, name: object = None) -> Any:
    """A copy of the value for display, with known secrets and the text under sensitive keys masked."""
    return _masked(value, is_sensitive(name))


def _masked(value: Any, sensitive: bool) -> Any:
    if isinstance(value, str):
        return MASK if sensitive else known.mask(value)
    if isinstance(value, dict):
        return {key: _masked(item, sensitive or is_sensitive(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_masked(item, sensitive) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
