"""What the peers' workloads share.

Each runs in the peers' virtual environment, and reads requests on stdin.
"""

import os
import sys
from collections.abc import Callable

SCRATCH = os.environ["BENCHMARK_SCRATCH"]
CHAIN, FAN, SLOTS = map(int, sys.argv[1:])


def serve(**shapes: Callable[[str], object]) -> None:
    """A request is a line with a shape and a run id. An empty line in reply says that the run has ended."""
    for request in sys.stdin:
        shape, run_id = request.split()
        shapes[shape](run_id)
        print(flush=True)
