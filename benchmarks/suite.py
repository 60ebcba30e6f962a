"""The options that all suites share, and the peers' virtual environments."""

import argparse
import functools
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from results import Table

VENV = Path(__file__).parents[1] / ".venv"
REQUIREMENTS = {
    "airflow": ["apache-airflow[celery,postgres]==3.3.2", "pandas"],
    "light": ["luigi==3.8.1", "dbos==3.9.0"],
    "matplotlib": ["matplotlib"],
}
SIDES = ("slipstream", "luigi", "reuse_process", "dbos", "airflow")


@functools.cache
def compiled(venv: Path) -> Path:
    """uv writes no bytecode, and a peer that has to compile each import would lose unfairly."""
    # Some packages ship files that are not valid Python, so the exit code says nothing.
    subprocess.run([venv / "bin/python", "-m", "compileall", "-qq", "-j0", venv / "lib"], check=False)
    return venv


class Options(argparse.Namespace):
    def venv(self, name: str) -> Path:
        """Installed from PyPI on first use, unless an option names one."""
        if given := getattr(self, name, None):
            return compiled(given.absolute())
        folder, wanted = self.venvs.absolute() / name, REQUIREMENTS[name]
        receipt = folder / "requirements.txt"
        if not receipt.exists() or receipt.read_text().split() != wanted:
            print(f"Installing {' '.join(wanted)} in {folder}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", *wanted], check=True, stdout=sys.stderr)
            receipt.write_text("\n".join(wanted))
        return folder

    @property
    def programs(self) -> list[str]:
        """The executables of the engines that run DAG files."""
        ours = [self.slipstream] if "slipstream" in self.sides else []
        return ours + ([str(self.venv("airflow") / "bin/airflow")] if "airflow" in self.sides else [])


Suite = Callable[[Options], Iterable[Table]]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--slipstream", default=str(Path(sys.executable).with_name("slipstream")), help="the program to time")
    add("--sides", nargs="+", choices=SIDES, default=SIDES, help="where a suite compares, run only these")
    add("--venvs", type=Path, default=VENV / "peers", help="where to install")
    add("--airflow", type=Path, help="a virtual environment that has Airflow already")
    add("--light", type=Path, help="one that has Luigi and DBOS already")
    add("--rounds", type=int, default=7, help="of the hop and the fan, beside Luigi and DBOS")
    add("--shapes", nargs="+", help="of the wide shapes, run only these")
    add("--airflow-seconds", type=float, default=5, help="how long Airflow gets for a wide shape")
    return parser


def run_alone(suite: Suite) -> None:
    for table in suite(parser_for(sys.modules["__main__"].__doc__).parse_args(namespace=Options())):
        print(table, flush=True)
