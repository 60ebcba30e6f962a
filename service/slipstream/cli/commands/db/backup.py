"""`slipstream db backup` and `slipstream db restore`."""

import contextlib
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import options, output
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import counted

if TYPE_CHECKING:
    from slipstream.server.keys import Key
    from slipstream.store.maintenance.backup.archive import Reader

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_database_url = options.setting(
    "--database-url", help="The server's. Without one, the home's private cluster."
)
_secret_key = options.setting("--secret-key", help="The server's. Without one, the key in the home.")


@click.command()
@_file
@options.home
@_database_url
@_secret_key
@click.option("--logs/--no-logs", default=True, show_default=True, help="Whether to include task logs.")
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new backup is whole.")
def backup(
    *, file: Path, home: Path, database_url: str | None, secret_key: str | None, logs: bool, overwrite: bool
) -> None:
    """Write the database and the task logs to FILE. The server may be running.

    The secret key is not in the file: keep a copy of it elsewhere.
    """
    import asyncio

    from slipstream.server import keys
    from slipstream.store.cluster import private
    from slipstream.store.maintenance.backup import archive
    from slipstream.store.maintenance.backup.tables import dump

    if str(file) == "-":
        raise click.BadParameter("name a file; a backup is not written to standard output", param_hint="FILE")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stop cleans up
    home = home.expanduser().absolute()
    key = keys.Key(secret_key, home, forget_unreadable=False)
    cipher = key.cipher()
    with archive.writing(file, overwrite=overwrite) as writer:
        with contextlib.nullcontext(database_url) if database_url else private.existing_cluster(home) as url:
            sealed, file_keys = asyncio.run(dump(url, writer))
        log_count = writer.add_logs(home / "logs") if logs else 0
    source = "the database at the given URL" if database_url else f"the private cluster of {home}"
    with_logs = f"{counted(log_count, 'log')} from {home / 'logs'}" if logs else "no logs"
    output.say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB): {source}, with {with_logs}.")
    held = ", ".join(filter(None, [keys.tally(sealed), "the DAG folder's files" if file_keys else ""]))
    opens_files = not file_keys or (cipher is not None and cipher.key_id in file_keys)
    if not held:
        output.say("The secret key is not in it. Nothing is encrypted yet, so this backup needs none.")
    elif opens_files and all(keys.opens(cipher, one.text) for one in sealed):
        output.say(f"The secret key is not in it. Keep {key.source} elsewhere: it opens {held}.")
    else:
        output.note(
            f"Warning: it holds encrypted values ({held}), but {key.why_unfit()}. "
            "Find the server's key and keep it: they cannot be restored without it."
        )
    output.say("Also keep your DAG folder, your plugins and the server's settings.")


@click.command()
@_file
@options.home
@_database_url
@_secret_key
@click.option(
    "--forget-unreadable-secrets",
    is_flag=True,
    help="After the key has been lost: restore all but what was encrypted with it.",
)
def restore(
    *,
    file: Path,
    home: Path,
    database_url: str | None,
    secret_key: str | None,
    forget_unreadable_secrets: bool,
) -> None:
    """Read the backup in FILE into an empty installation, whose server is stopped.

    It needs the secret key of the installation that was backed up. Either all is restored, or nothing.
    """
    import asyncio

    from slipstream.server import keys
    from slipstream.store.cluster import private
    from slipstream.store.maintenance.backup import archive
    from slipstream.store.maintenance.backup.tables import NotEmptyError

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    home = home.expanduser().absolute()
    key = keys.Key(secret_key, home, forget_unreadable_secrets)
    with archive.reading(file) as reader:
        sample = reader.manifest.sealed_sample
        if sample is not None and not key.forget_unreadable and not keys.opens(key.cipher(), sample):
            raise SlipstreamError(
                f"the backup holds encrypted values, but {key.why_unfit()}. Nothing was changed. Set "
                "SLIPSTREAM_SECRET_KEY to the key of the installation that was backed up, or unset it and "
                f"copy {keys.KEY_FILE} from its home to {key.path}. If the key is lost for good, give "
                f"--forget-unreadable-secrets, {keys.FORGETTING}"
            )
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SlipstreamError(f"cannot make the home {home}: {error.strerror}") from error
        try:
            with (
                contextlib.nullcontext(database_url) if database_url else private.private_cluster(home) as url
            ):
                messages = asyncio.run(_restore(url, reader, key))
        except private.InUseError:
            raise SlipstreamError(
                f"a Slipstream server is using {home}. Nothing was restored. Stop it first"
            ) from None
        except NotEmptyError as error:
            remedy = (
                "Create a new database, and give its URL"
                if database_url
                else f"Give a new --home, or move {private.data_folder(home)} aside"
            )
            raise SlipstreamError(f"{error}. Nothing was changed. {remedy}") from None
    output.say(*messages)
    same_key = " and the same SLIPSTREAM_SECRET_KEY" if secret_key else ""
    output.say(f"Stop the earlier server if it still runs. Start this one with your DAG folder{same_key}.")


async def _restore(url: str, reader: "Reader", key: "Key") -> list[str]:
    """Restores the backup, and returns the lines to print about it."""
    import asyncio

    from slipstream.server import keys
    from slipstream.store.encryption import encrypted_values
    from slipstream.store.maintenance.backup.archive import restore_logs
    from slipstream.store.maintenance.backup.tables import restoring

    async with restoring(url, reader) as (session, foreign):
        await encrypted_values.forget(session, lost := await keys.unreadable(session, key))
        of_files = await keys.check_files(session, key)
        log_count = 0
        with contextlib.closing(restore_logs(reader, key.home / "logs")) as restored:
            for _ in restored:
                log_count += 1
                await asyncio.sleep(0)  # lets Ctrl-C interrupt the loop
    messages = [
        f"Restored the state of {reader.manifest.made_at:%F %T %Z}, with {counted(log_count, 'log')}."
    ]
    if lost:
        messages.append(f"Forgot the values of {keys.tally(lost)}, whose key was lost.")
    if of_files:
        messages.append(of_files)
    if foreign:
        messages.append(f"Left out tables that are not Slipstream's: {', '.join(foreign)}.")
    return messages
