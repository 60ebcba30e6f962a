"""Builds the actions that an explanation suggests, each as a sentence, an API request and a command."""

import shlex
from datetime import datetime

from slipstream.why.explanation import Action, ActionKind, Subject, Target


def _command(verb: str, *arguments: object, **options: object) -> str:
    """An option that is True is a flag, and one that is False or None is left out."""
    flags = []
    for name, value in options.items():
        if value is not None and value is not False:
            flags += ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]
    words = [str(argument) for argument in arguments]
    rest = [*flags, "--", *words] if any(word.startswith("-") for word in words) else [*words, *flags]
    return shlex.join(["slipstream", *verb.split(), *rest])


def _target(subject: Subject) -> Target:
    target = Target(dag_id=subject.dag_id)
    if subject.run_id is not None:
        target["dag_run_id"] = subject.run_id
    if subject.task_id is not None:
        target["task_id"] = subject.task_id
    if subject.map_index is not None:
        target["map_index"] = subject.map_index
    return target


def _index(subject: Subject) -> int | None:
    return None if subject.map_index == -1 else subject.map_index


def unpause(dag_id: str) -> Action:
    command = _command("dags unpause", dag_id)
    return Action(
        kind=ActionKind.UNPAUSE_DAG, text=f"Unpause {dag_id}.", target={"dag_id": dag_id}, command=command
    )


def trigger(dag_id: str, text: str, logical_date: datetime | None = None) -> Action:
    target = Target(dag_id=dag_id, logical_date=logical_date) if logical_date else Target(dag_id=dag_id)
    command = _command("dags trigger", dag_id, logical_date=logical_date and logical_date.isoformat())
    return Action(kind=ActionKind.TRIGGER_DAG, text=text, target=target, command=command)


def backfill(dag_id: str, first: datetime, last: datetime) -> Action:
    dates = {"from": first.isoformat(), "to": last.isoformat()}
    return Action(
        kind=ActionKind.BACKFILL,
        text="Backfill what is missing.",
        target=Target(dag_id=dag_id, from_date=first, to_date=last),
        command=_command("backfill", dag_id, **dates),
    )


def resume_backfill(key: int) -> Action:
    return Action(
        kind=ActionKind.RESUME_BACKFILL,
        text=f"Resume backfill {key}.",
        target=Target(backfill_id=key),
        command=_command("backfills resume", key),
    )


def cancel_run(run: Subject) -> Action:
    return Action(
        kind=ActionKind.CANCEL_RUN,
        text=f"Cancel {run.run_id}, which stops its tasks and frees its place.",
        target=_target(run),
        command=_command("runs cancel", run.dag_id, run.run_id),
    )


def clear_run(run: Subject) -> Action:
    return Action(
        kind=ActionKind.CLEAR_RUN,
        text="Run again what failed or was cut short.",
        target=_target(run) | {"only_failed": True},
        command=_command("runs clear", run.dag_id, run.run_id, only_failed=True, yes=True),
    )


def clear_task(task: Subject, text: str, *, downstream: bool = True, only_failed: bool = False) -> Action:
    return Action(
        kind=ActionKind.CLEAR_TASK,
        text=text,
        target=_target(task._replace(map_index=None))
        | {"include_downstream": downstream, "only_failed": only_failed},
        command=_command(
            "tasks clear",
            task.dag_id,
            run=task.run_id,
            task=task.task_id,
            downstream=downstream,
            only_failed=only_failed,
            yes=True,
        ),
    )


def mark_success(task: Subject, text: str) -> Action:
    arguments = task.dag_id, task.run_id, task.task_id, "success"
    command = _command("tasks mark", *arguments, map_index=_index(task))
    return Action(kind=ActionKind.MARK_SUCCESS, text=text, target=_target(task), command=command)


def set_pool(pool: str, slots: int, text: str) -> Action:
    command = _command("pools set", pool, slots)
    return Action(kind=ActionKind.SET_POOL, text=text, target=Target(pool=pool, slots=slots), command=command)


def answer(task: Subject, option: str) -> Action:
    return Action(
        kind=ActionKind.ANSWER,
        text=f"Answer {option!r}.",
        target=_target(task) | {"option": option},
        command=_command("answer", task.dag_id, task.run_id, task.task_id, option, map_index=_index(task)),
    )


def read_log(task: Subject) -> Action:
    command = _command("tasks log", task.dag_id, task.run_id, task.task_id, map_index=_index(task))
    text = f"Read the log of {task.task_name}."
    return Action(kind=ActionKind.READ_LOG, text=text, target=_target(task), command=command)


def list_callbacks(owner: Subject) -> Action:
    command = _command("runs callbacks", owner.dag_id, owner.run_id, task=owner.task_id)
    text = "See the callbacks and their logs."
    return Action(kind=ActionKind.LIST_CALLBACKS, text=text, target=_target(owner), command=command)


def ask_why(subject: Subject) -> Action:
    names = filter(None, [subject.dag_id, subject.run_id, subject.task_id])
    date = subject.dates and subject.dates[0]
    return Action(
        kind=ActionKind.ASK_WHY,
        text="Follow the chain from there.",
        target=_target(subject) | ({"logical_date": date} if date else {}),
        command=_command("why", *names, map_index=_index(subject), date=date and date.isoformat()),
    )


def edit_file(file: str, text: str) -> Action:
    return Action(kind=ActionKind.EDIT_FILE, text=text, target=Target(file=file), command=None)


def restart_server(text: str) -> Action:
    return Action(kind=ActionKind.RESTART_SERVER, text=text, target=Target(), command=None)


def start_worker(queue: str) -> Action:
    command = _command("worker", queues=queue)
    return Action(
        kind=ActionKind.START_WORKER, text="Start a worker for it.", target=Target(), command=command
    )
