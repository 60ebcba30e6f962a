"""`slipstream`, with a clock that starts at the time in TEST_CLOCK and runs on from there."""

import os
from datetime import UTC, datetime
from functools import partial

from slipstream.cli import main
from slipstream.server import service

offset = datetime.fromisoformat(os.environ["TEST_CLOCK"]) - datetime.now(UTC)
service.connected = partial(service.connected, now=lambda: datetime.now(UTC) + offset)
main.main()
