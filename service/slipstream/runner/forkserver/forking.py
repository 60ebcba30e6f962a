"""Forks a fork server without the at-fork hooks that only a process with several threads needs.

Each page that a child writes to must be copied, and Python writes to whatever it touches. The fork
hooks of `threading` and `logging` add about a tenth to the pages that a small task copies.
"""

import os
from collections.abc import Callable
from importlib import import_module

_ours = False


def import_lock_users() -> None:
    """Import `threading` and `logging` so that their at-fork hooks can be skipped.

    Call this before anything else imports them. The hooks still run when users' code forks.
    """
    register = os.register_at_fork
    os.register_at_fork = lambda **hooks: register(**{when: _skippable(hook) for when, hook in hooks.items()})
    import_module("threading")
    import_module("logging")
    os.register_at_fork = register


def fork_single_thread() -> int:
    global _ours
    _ours = True
    pid = os.fork()
    _ours = False
    return pid


def _skippable(hook: Callable[[], object] | None) -> Callable[[], object]:
    return lambda: _ours or (hook and hook())
