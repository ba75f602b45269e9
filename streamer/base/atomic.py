"""Files that are written whole or not at all, and scratch space that a killed program does not leave for good."""

import os
import secrets
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamer.base.errors import InputError

# A network share may hold another computer's unfinished files.
_ENDING = f"{zlib.crc32(socket.gethostname().encode()):08x}.partial"


@contextmanager
def atomic_path(path: Path, overwrite: bool = True, quick: bool = False) -> Iterator[Path]:
    """Where to write. The file gets its name once it is whole and on the disk, so a failure leaves an earlier one.

    `quick` is for a cache: it neither waits for the disk nor looks through the folder.
    """
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device
        return
    _check(path, overwrite)
    partial = _partial(path.parent, path.name[:50], clear_up=not quick)
    try:
        partial.touch()
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        yield partial
        if not quick:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        _check(path, overwrite)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def atomic_write(path: Path, data: bytes, quick: bool = False) -> None:
    with atomic_path(path, quick=quick) as partial:
        partial.write_bytes(data)


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    path = _partial(within or Path(tempfile.gettempdir()), "streamer", clear_up=True)
    path.mkdir(mode=0o700)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _partial(folder: Path, name: str, clear_up: bool) -> Path:
    """A name that says which process it belongs to, so that what a dead one left can be cleared away."""
    for left in folder.glob(f".*.*.{_ENDING}") if clear_up else ():
        import psutil

        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(left.name.split(".")[-3])):
                shutil.rmtree(left) if left.is_dir() else left.unlink()
    return folder / f".{name}.{secrets.token_hex(4)}.{os.getpid()}.{_ENDING}"


def _check(path: Path, overwrite: bool) -> None:
    if not overwrite and path.exists():
        raise InputError(f"{path} exists already. Give another name, or --overwrite.")
