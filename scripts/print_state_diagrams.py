"""Prints the state diagrams of docs/architecture.md, from the table of transitions."""

from collections import defaultdict

from slipstream.core.scheduling.transitions import ANY, RUN_TRANSITIONS, TASK_TRANSITIONS, UNFINISHED
from slipstream.core.states import FINISHED

# An arrow for each member of these would hide all the others.
GROUPS = {ANY: "any_state", UNFINISHED: "any_unfinished_state", FINISHED: "any_finished_state"}


def nodes(states):
    group = GROUPS.get(frozenset(states))
    return [group] if group else sorted(state or "none" for state in states)


def diagram(table, first):
    causes = defaultdict(dict)
    for row in table:
        for source in nodes(row.sources):
            for target in nodes(row.targets):
                causes[source, target][row.cause] = None
    arrows = [f"    {source} --> {target}: {', '.join(why)}" for (source, target), why in causes.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", f"    [*] --> {first}", *arrows, "```"])


if __name__ == "__main__":
    print(diagram(TASK_TRANSITIONS, "none"), diagram(RUN_TRANSITIONS, "queued"), sep="\n\n")
