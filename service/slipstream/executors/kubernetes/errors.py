"""The Kubernetes executor's errors.

Each message is a clause that is shown to users, and contains no secret.
"""

from slipstream.common.errors import SlipstreamError


class UnusableError(SlipstreamError):
    """No Pod can be created, for any task, until an administrator fixes the cause."""


class PostponedError(SlipstreamError):
    """This request may succeed later."""


class BadPodError(SlipstreamError):
    """This Pod can never be created."""


class ExpiredError(SlipstreamError):
    """The watch's resource version is too old for the API server, so the Pods must be listed again."""
