"""Errors whose message is written for the user, and needs no traceback."""

from collections.abc import Iterable


class SlipstreamError(Exception):
    """The base of our errors. The command line prints one as a single line, with no traceback."""


class NotFoundError(SlipstreamError):
    """The request names something that does not exist."""


class ForbiddenError(SlipstreamError):
    """The user may not do this."""


class ConflictError(SlipstreamError):
    """The request is well formed, but the present state rules it out."""


class RunExistsError(ConflictError):
    """Another run has the id or the date that a new run was to get."""

    def __init__(self, message: str, dag_id: str, run_id: str) -> None:
        super().__init__(message)
        self.dag_id = dag_id
        self.run_id = run_id


class InvalidError(SlipstreamError):
    """One field of a request is wrong."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


def did_you_mean(name: str, known: Iterable[str], *, cutoff: float = 0.7) -> str:
    """The end of a message about an unknown name. It is empty if no known name is close."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold()[:250], by_folded, n=1, cutoff=cutoff)
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""


def first_of(error: BaseException) -> BaseException:
    """The first exception inside an exception group, at any depth."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
