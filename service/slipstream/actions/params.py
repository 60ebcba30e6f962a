"""Checks users' values against a DAG's param schemas, with a limit on CPU time.

A schema's regular expression can take almost for ever on some texts.
"""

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
    """Raises InvalidError if the values do not fit, or if checking them takes too long.

    The limit uses a signal. A thread would not help, because `re` keeps the GIL, but `re` does handle
    signals.
    """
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
