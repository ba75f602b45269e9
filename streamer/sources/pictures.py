"""Image files in a folder or a zip."""

import datetime
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from streamer.base.errors import InputError
from streamer.base.wire import MAX_PART_BYTES
from streamer.sources.base import IMAGE_SUFFIXES, is_hidden, natural_order

# Even a flat bitmap packs to a thousandth at best, so this only stops archives that overlap their members.
_MOST_EXPANSION = 1100


def _walk(top: Path) -> Iterator[str]:
    """Follows links, but enters no folder twice."""
    entered = set()
    for folder, children, names in os.walk(top, followlinks=True):
        children.sort()
        if (real := os.path.realpath(folder)) in entered:
            children.clear()
            continue
        entered.add(real)
        prefix = "" if folder == str(top) else f"{Path(folder).relative_to(top).as_posix()}/"
        yield from (prefix + name for name in names)


class Pictures:
    """Names are relative, with forward slashes."""

    def __init__(self, path: Path) -> None:
        self.path, self._zip = path, None
        if path.is_dir():
            return
        try:
            self._zip = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is not a folder or a whole zip file.") from error
        self._members = {m.filename.replace("\\", "/"): m for m in self._zip.infolist() if not m.is_dir()}
        if sum(m.file_size for m in self._members.values()) > _MOST_EXPANSION * path.stat().st_size:
            self._zip.close()
            raise InputError(f"{path} unpacks to over {_MOST_EXPANSION} times its size, which real pictures never do.")

    def __reduce__(self) -> tuple[type["Pictures"], tuple[Path]]:
        return Pictures, (self.path,)

    def __del__(self) -> None:
        if self._zip:
            self._zip.close()

    def names(self, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[str]:
        """In natural order."""
        found = self._members if self._zip else _walk(self.path)
        wanted = [n for n in found if n[n.rfind(".") :].lower() in suffixes and not is_hidden(n)]
        return sorted(wanted, key=natural_order)

    def read(self, name: str) -> bytes:
        size = self._members[name].file_size if self._zip else (self.path / name).stat().st_size
        if size > MAX_PART_BYTES:
            raise InputError("the file is larger than any 16-megapixel image")
        if not self._zip:
            return (self.path / name).read_bytes()
        try:
            with self._zip.open(self._members[name]) as member:
                # With a size, a member that lies about its length cannot unpack without end.
                return member.read(size)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"the zip member cannot be unpacked: {error}") from error

    def open(self, name: str) -> IO[bytes]:
        """For a file of any size, to be read a little at a time."""
        return self._zip.open(self._members[name]) if self._zip else (self.path / name).open("rb")

    def saved_at(self, name: str) -> float:
        if not self._zip:
            return (self.path / name).stat().st_mtime
        year, month, day, *clock = self._members[name].date_time
        start = datetime.datetime(year, min(max(month, 1), 12), 1, tzinfo=datetime.UTC).timestamp()
        return start + 86_400 * max(day - 1, 0) + 3600 * clock[0] + 60 * clock[1] + clock[2]

    def locate(self, name: str) -> str:
        """The name as a user would look for it."""
        return f"{self.path}/{name}"
