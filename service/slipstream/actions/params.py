"""Checks people's values against a DAG's schemas, whose patterns may take for ever on the wrong text."""

import signal
from typing import NoReturn

from slipstream.common.errors import InvalidError
from slipstream.core.dag.params import check_conf

CPU_SECONDS = 1


class _OutOfTime(BaseException):
    pass


def _give_up(*_: object) -> NoReturn:
    raise _OutOfTime


def check_values(field: str, params: str, values: str) -> None:
    """A thread would not help, as `re` keeps the interpreter's lock. It does heed signals."""
    if params == "{}":
        return
    signal.signal(signal.SIGVTALRM, _give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            check_conf(params, values)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _OutOfTime:
        raise InvalidError(
            field, f"checking it against the params' schemas took over {CPU_SECONDS} s"
        ) from None
    except InvalidError as error:
        raise InvalidError(error.field.replace("conf", field, 1), error.problem) from None
