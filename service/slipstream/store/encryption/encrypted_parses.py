"""The parts of a parse's result that are stored encrypted, because they may hold credentials."""

from msgspec.structs import replace

from slipstream.common.words import first_line, storable
from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.jobs import Problem
from slipstream.store.encryption.cipher import Cipher


def sealed_version(cipher: Cipher, spec: DagSpec, fingerprint: str) -> tuple[DagSpec, str]:
    """Return the spec with each `executor_config` encrypted, and its fingerprint.

    The fingerprint then depends on the key, so a server with another key creates a new version that it can
    read.
    """
    sealed = {text: cipher.seal(text) for text in {task.executor_config for task in spec.tasks} - {"{}"}}
    if not sealed:
        return spec, fingerprint
    tasks = (replace(task, executor_config=sealed.get(task.executor_config, "{}")) for task in spec.tasks)
    return replace(spec, tasks=tuple(tasks)), cipher.fingerprint(fingerprint)


def sealed_problem(cipher: Cipher, problem: Problem) -> Problem:
    """Encrypt the traceback, which quotes files, and keep only the cause's first line.

    The cause's other lines may quote files too, and the traceback repeats them.
    """
    return replace(
        problem, cause=first_line(problem.cause), traceback=cipher.seal(storable(problem.traceback))
    )
