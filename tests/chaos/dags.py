"""Random DAG files."""

HEAD = """\
from datetime import UTC, datetime, timedelta
from slipstream import DAG, Asset, task
from journal import work

RETRIES = {"retries": 100, "retry_delay": 0.05}

"""
TICK_SECONDS = 5
# `ticking` must get a run for each tick, and `listening` each of its events once.
PERMANENT = f"""
with DAG("ticking", schedule=timedelta(seconds={TICK_SECONDS}), start_date=datetime.fromtimestamp(START, UTC),
         catchup=True, is_paused_upon_creation=False, default_args=RETRIES):
    task(work, task_id="tick", outlets=[Asset("ticked")])()

with DAG("listening", schedule=[Asset("ticked")], default_args=RETRIES):
    task(work, task_id="listen")()
"""


def permanent_dags(start):
    return HEAD + PERMANENT.replace("START", str(start))


def random_dag(dag_id, rng):
    """Returns the source, and each task's upstream tasks and number of instances."""
    options = f"max_active_runs={rng.randint(1, 4)}, reuse_process={rng.random() < 0.5}"
    lines, shape = [f"with DAG({dag_id!r}, {options}, default_args=RETRIES):"], {}
    for number in range(rng.randint(2, 8)):
        name, upstream = f"t{number}", rng.sample(sorted(shape), min(len(shape), rng.randrange(3)))
        pooled, width = rng.random() < 0.15, rng.choice([0, 0, 0, 3])
        how = {
            "fails": rng.choice([0, 0, 0.3]),
            "leaves_child": rng.random() < 0.15,
            "pooled": pooled,
            "pushes": rng.random() < 0.3,
        }
        seconds = rng.choice([0, 0.05, 0.05, 0.3, 0.3, 2])
        made = f"task(work, task_id={name!r}, pool={'narrow' if pooled else 'default_pool'!r})"
        if width:
            lines.append(f"    {name} = {made}.partial(**{how}).expand(seconds={[seconds] * width})")
        else:
            lines.append(f"    {name} = {made}({seconds}, **{how})")
        lines += [f"    {other} >> {name}" for other in upstream]
        shape[name] = (upstream, width or 1)
    return HEAD + "\n".join(lines) + "\n", shape
