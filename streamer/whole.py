"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamer.errors import InputError


@contextmanager
def whole_file(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Where to write. The file gets its name once it is whole and on the disk, so a failure leaves an earlier one."""
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device
        return
    _check(path, overwrite)
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch()
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _check(path, overwrite)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    with whole_file(path) as partial:
        partial.write_bytes(data)


def _check(path: Path, overwrite: bool) -> None:
    if not overwrite and path.exists():
        raise InputError(f"{path} exists already. Give another name, or --overwrite.")
