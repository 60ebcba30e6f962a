"""The secrets that this process knows. The supervisor, which masks its log, is told of each new one."""

from collections.abc import Callable, Iterable
from typing import Any

from slipstream.common.masking import MASK, Masker, is_number, is_sensitive, maskable, secrets_in

known = Masker()
listeners: list[Callable[[list[str], bool], None]] = []  # the secrets, and whether to remember them
_remembered_numbers: set[str] = set()


def hide(secrets: Iterable[str]) -> None:
    """Once this returns, they are masked in whatever the task writes."""
    given = list(maskable(secrets))
    # A number may be known from a variable already, and then it has not been remembered.
    numbers = set(filter(is_number, given)) - _remembered_numbers
    _remembered_numbers.update(numbers)
    _tell(list({*known.add(given), *numbers}), remember=True)


def hide_of_variable(secrets: list[str]) -> None:
    """As `hide`, but the server is not to remember a number."""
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
    """A copy to show, without known secrets and without the text under sensitive keys."""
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
