"""The secrets that this process knows. The supervisor, which masks its log, is told of each new one."""

from collections.abc import Callable, Iterable
from typing import Any

from slipstream.core.masking import MASK, Masker, is_sensitive, secrets_in

known = Masker()
listeners: list[Callable[[list[str]], None]] = []


def hide(secrets: Iterable[str]) -> None:
    """Once this returns, they are masked in whatever the task writes."""
    if new := known.add(secrets):
        for tell in listeners:
            tell(new)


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
