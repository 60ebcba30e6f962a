"""`slipstream providers`. These commands work on the Python environment, and need no server or home."""

from collections.abc import Container

import click

from slipstream.cli.support import output
from slipstream.cli.support.options import as_json
from slipstream.common.providers import TESTED, Request, package_of


@click.group()
def providers() -> None:
    """Manage Apache's provider packages, which reach databases, clouds and other systems."""


@providers.command(epilog=f"Tested: {', '.join(TESTED)}.")
@click.argument("names", metavar="NAME[==VERSION]...", nargs=-1, required=True)
@click.option("--latest", is_flag=True, help="Take the newest versions, not the tested ones.")
@as_json
def add(names: tuple[str, ...], latest: bool, **_: object) -> None:
    """Install providers and the libraries that they need, without Airflow.

    For example: slipstream providers add postgres amazon cncf.kubernetes
    """
    from slipstream.cli.support import provider_installer

    requests = [Request.parse(name) for name in names]
    provider_installer.add(requests, latest)
    _show(provider_installer.installed(), {request.name for request in requests})


@providers.command("list")
@as_json
def list_installed(**_: object) -> None:
    """List the installed providers."""
    from slipstream.cli.support import provider_installer

    versions = provider_installer.installed()
    _show(versions, versions)
    if not versions:
        output.say("No providers are installed. Add some with: slipstream providers add NAME...")


@providers.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@as_json
def remove(names: tuple[str, ...], **_: object) -> None:
    """Uninstall providers. Their libraries stay, since DAG files may import them."""
    from slipstream.cli.support import provider_installer

    removed = sorted({Request.parse(name).name for name in names})
    provider_installer.remove(removed)
    output.result(removed)
    output.say(f"Removed {', '.join(removed)}.")


def _show(versions: dict[str, str], names: Container[str]) -> None:
    rows = [(name, versions[name], TESTED.get(name), package_of(name)) for name in versions if name in names]
    output.result([dict(zip(("name", "version", "tested", "package"), row, strict=True)) for row in rows])
    output.table(("Provider", "Version", "Tested", "Package"), rows)
