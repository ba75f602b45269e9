"""Zip files of any number of members."""

import pickle
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


class _Directory:
    """`zipfile` holds a record of each member until it closes, which for millions is gigabytes. These go to disk."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._count = spool, 0

    def append(self, member: zipfile.ZipInfo) -> None:
        pickle.dump(member, self._spool)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[zipfile.ZipInfo]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._count))


class _Forgetful(dict[str, zipfile.ZipInfo]):
    def __setitem__(self, name: str, member: zipfile.ZipInfo) -> None:
        pass


def spool(beside: Path) -> IO[bytes]:
    """Scratch space on the disk that is written to, since the system's own may be memory."""
    return tempfile.TemporaryFile(dir=beside.parent if beside.is_file() else None)


@contextmanager
def zip_file(path: Path) -> Iterator[zipfile.ZipFile]:
    with spool(path) as records, path.open("wb") as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        directory: Any = _Directory(records)
        archive.filelist, archive.NameToInfo = directory, _Forgetful()
        yield archive


def member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """For a member whose size is not known yet."""
    info = zipfile.ZipInfo(name, time.localtime()[:6])
    info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
    return archive.open(info, "w", force_zip64=True)
