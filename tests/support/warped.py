"""`slipstream`, with a clock that starts at the time in TEST_CLOCK and runs on from there."""

import os
from datetime import UTC, datetime
from functools import partial

from slipstream.cli import main
from slipstream.server import wiring

offset = datetime.fromisoformat(os.environ["TEST_CLOCK"]) - datetime.now(UTC)
wiring.Context = partial(wiring.Context, now=lambda: datetime.now(UTC) + offset)
main.main()
