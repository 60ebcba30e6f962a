"""Why a DAG, a run or a task is not running, or has ended as it has.

The runs concerned are read back as a new leader would read them, and the engine's own rules are asked about
that copy. So any server can answer, and the leader does nothing for it. `dags`, `runs` and `tasks` each tell
what holds one subject back, and return the subject to ask about next.
"""

from slipstream.why.chain import explain

__all__ = ["explain"]
