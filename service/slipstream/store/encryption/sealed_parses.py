"""The parts of a parse's result that are stored encrypted, because they may hold credentials."""

from msgspec.structs import replace

from slipstream.common.words import first_line, storable
from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.jobs import Problem
from slipstream.store.encryption.cipher import Cipher


def sealed_version(cipher: Cipher, spec: DagSpec, fingerprint: str) -> tuple[DagSpec, str]:
    """With each `executor_config` encrypted.

    The fingerprint then depends on the key, so a server with another key makes a version that it can read.
    """
    sealed = {text: cipher.seal(text) for text in {task.executor_config for task in spec.tasks} - {"{}"}}
    if not sealed:
        return spec, fingerprint
    tasks = (replace(task, executor_config=sealed.get(task.executor_config, "{}")) for task in spec.tasks)
    return replace(spec, tasks=tuple(tasks)), cipher.fingerprint(fingerprint)


def sealed_problem(cipher: Cipher, problem: Problem) -> Problem:
    """The traceback quotes files. So may the cause after its first line, and the traceback has that too."""
    return replace(
        problem, cause=first_line(problem.cause), traceback=cipher.seal(storable(problem.traceback))
    )
