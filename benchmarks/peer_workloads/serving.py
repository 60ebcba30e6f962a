"""What the peers' workloads share. Each runs in the peers' virtual environment, and takes orders on stdin."""

import os
import sys
from collections.abc import Callable

SCRATCH = os.environ["BENCHMARK_SCRATCH"]
CHAIN, FAN, SLOTS = map(int, sys.argv[1:])


def serve(**shapes: Callable[[str], object]) -> None:
    """An order is a line with a shape and a run id. An empty line says that the run has ended."""
    for order in sys.stdin:
        shape, run_id = order.split()
        shapes[shape](run_id)
        print(flush=True)
