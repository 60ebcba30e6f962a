"""Explains why a DAG, a run or a task is not running, or ended as it did.

The runs concerned are loaded as a new leader would load them, and the engine's own rules are applied to that
copy. So any server can answer, and the leader does no work for it. `dags`, `runs` and `tasks` each report
what blocks one subject, and return the subject to explain next.
"""

from slipstream.why.cause_chain import explain

__all__ = ["explain"]
