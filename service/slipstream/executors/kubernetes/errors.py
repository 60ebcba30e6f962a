"""Each message is a clause for people, and holds no secret."""

from slipstream.common.errors import SlipstreamError


class UnusableError(SlipstreamError):
    """No Pod can be made, for any task, until somebody mends something."""


class PostponedError(SlipstreamError):
    """This request may succeed later."""


class BadPodError(SlipstreamError):
    """This Pod will never be made."""


class ExpiredError(SlipstreamError):
    """The API server no longer has the changes from which a watch would go on."""
