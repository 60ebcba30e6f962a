"""Commands whose modules are imported only when they are run."""

from importlib import import_module

import click


class Listed(click.Command):
    """A placeholder in help, completions and suggestions for the command of this name in `module`."""

    def __init__(self, name: str, module: str, summary: str) -> None:
        super().__init__(name, short_help=summary)
        self._module, self._attribute = f"slipstream.{module}", name.replace("-", "_")

    def load(self) -> click.Command:
        command: click.Command = getattr(import_module(self._module), self._attribute)
        return command


class LazyGroup(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command.load() if isinstance(command, Listed) else command, rest
