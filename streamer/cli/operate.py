"""Commands for whoever keeps it running: status, check, backup, upgrade and keys."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from streamer.base.config import DEFAULT_PUBLISH
from streamer.base.errors import InputError
from streamer.base.text import printable
from streamer.cli import options
from streamer.cli.live import run_options


@click.command()
@click.argument("address", metavar="[ADDR]", default=DEFAULT_PUBLISH)
@options.as_json
@options.client_keys
def status(address: str, as_json: bool, secret_key: str | None, server_key: str | None) -> None:
    """Say how a running daemon is doing. The exit status is 1 if it does not answer or cannot store."""
    from rich.console import Console

    from streamer.base.sockets import subscription
    from streamer.cli import display

    with subscription(address, ("status",), secret_key, server_key) as receive:
        message = receive(4)
    if message is None:
        raise click.ClickException(f"No daemon answers at {address}. Is `streamer run` running?")
    if as_json:
        options.print_json(message[1])
    else:
        Console().print(display.status_view(message[1]))
    sys.exit(0 if message[1]["stored"] else 1)


@click.command()
@run_options
@options.as_json
def check(config: Path | None, as_json: bool, **flags: Any) -> None:
    """Test everything before sailing, and measure what this computer can take.

    It takes the arguments of `streamer run`. The exit status is 2 if there is a problem.
    """
    from streamer.daemon.preflight import preflight

    problems = 0
    for finding in preflight(config, flags):
        problems += finding.level == "problem"
        if as_json:
            options.print_json(finding._asdict())
        else:
            click.echo(f"{finding.level:8} {finding.subject:9} {printable(finding.message)}")
    if problems:
        raise InputError(f"{problems} problem{'s' * (problems > 1)} found.")


@click.command()
@click.argument("data", type=options.FOLDER)
@click.argument("target", type=options.FOLDER)
def backup(data: Path, target: Path) -> None:
    """Copy a data folder to a new one, even while the daemon writes to it."""
    from streamer.store import folder

    folder.backup(data, target)
    click.echo(f"Copied {data} to {target}.")


@click.command()
@click.argument("data", type=options.FOLDER)
def upgrade(data: Path) -> None:
    """Bring a data folder to this release's format. Earlier releases cannot read it then, so back it up first."""
    from streamer.store import folder, schema, writer

    writer.upgrade(data)
    folder.Folder(data).close()
    click.echo(f"{data} is in data format {schema.FORMAT}.")


@click.command()
@click.argument("name", type=options.PATH)
def keys(name: Path) -> None:
    """Make a CURVE key pair: NAME.key to hand out, and NAME.key_secret to keep."""
    from zmq.auth import create_certificates

    if taken := [path for path in (Path(f"{name}.key"), Path(f"{name}.key_secret")) if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Give another name, or delete it first.")
    name.parent.mkdir(parents=True, exist_ok=True)
    os.umask(0o077)
    public, secret = create_certificates(name.parent, name.name)
    Path(public).chmod(0o644)
    click.echo(f"Wrote {public}, to hand out, and {secret}, to keep.")
