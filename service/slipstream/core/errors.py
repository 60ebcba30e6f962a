"""Errors whose message is written for the user, and needs no traceback."""


class SlipstreamError(Exception):
    """The command line prints these as one line."""


class NotFoundError(SlipstreamError):
    """The request names something that does not exist."""


class ConflictError(SlipstreamError):
    """The request is well formed, but the present state rules it out."""


class InvalidError(SlipstreamError):
    """One field of a request is wrong."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem
