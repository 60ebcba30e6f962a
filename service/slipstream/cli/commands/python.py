"""`slipstream python`."""

import os
import runpy
import sys

import click


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument(
    "arguments", metavar="FILE | -m MODULE | -c CODE [ARGUMENT]...", nargs=-1, type=click.UNPROCESSED
)
def python(arguments: tuple[str, ...]) -> None:
    """Run Python, with `import airflow` answered by Slipstream.

    For a DAG file that ends in dag.test(), for `-m pdb` and for `-m unittest`. No other process changes.
    """
    from slipstream.sdk.runtime.reporting import format_traceback
    from slipstream.testing.setup import stand_in_for_airflow

    match arguments:
        case ("-m", module, *rest):
            sys.argv, here = [module, *rest], os.getcwd()
        case ("-c", _, *rest):
            sys.argv, here = ["-c", *rest], ""
        case (file, *_) if os.path.isfile(file):
            sys.argv, here = list(arguments), os.path.dirname(os.path.realpath(file))
        case (file, *_) if not file.startswith("-"):
            raise click.UsageError(f"there is no file {file!r}")
        case _:
            raise click.UsageError("give a FILE, -m MODULE or -c CODE")
    stand_in_for_airflow()
    sys.path[: 0 if sys.flags.safe_path else 1] = [here]
    try:
        _execute(arguments)
    except Exception as error:
        sys.stderr.write(format_traceback(error))
        sys.exit(1)


def _execute(arguments: tuple[str, ...]) -> None:
    if arguments[0] == "-m":
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        exec(arguments[1], {"__name__": "__main__"})
    else:
        runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
