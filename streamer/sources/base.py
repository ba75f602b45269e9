"""What every source has in common."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamer.base.config import Instrument
from streamer.base.wire import Header, Message

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp"})
_NUMBER = re.compile(r"(\d{1,100})")
_HIDDEN = re.compile(r"(?:^|/)(?:\.(?!\.?(?:/|$))|__MACOSX|~\$)")

# Whether a file has not changed for so many seconds.
Settled = Callable[[Path, float], bool]
# A file that has been still for this long is taken as whole, and a run as over.
WHOLE_S, OVER_S = 1.0, 5.0


@dataclass(frozen=True)
class Options:
    instrument: Instrument = field(default_factory=Instrument)
    rois: bool = False
    fps: float | None = None
    name: str | None = None  # replaces the source's own name


class Source(ABC):
    """One run. The same content always gives the same frame identities."""

    kind = ""
    live = False

    def __init__(self, run: str, options: Options) -> None:
        # A file name that is not valid text could not go in a header.
        self.run, self.options = run.encode(errors="replace").decode()[:200] or self.kind, options
        self.boot: str | None = None
        self.first = 0
        self.frames: int | None = None  # once known
        self.shared: dict[str, Any] = {}  # header fields that every message carries

    @abstractmethod
    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        """The messages not yet read. With `settled`, files may still grow, and only whole ones are read."""

    def message(self, kind: str, seq: int, parts: Any = (), fault: str | None = None, **fields: Any) -> Message:
        identity: dict[str, Any] = {
            "source": self.options.name or self.kind,
            "run": self.run,
            "boot": self.boot,
            "seq": seq,
        }
        values: dict[str, Any] = identity | {"first": self.first, "recording": not self.live} | self.shared | fields
        return Message(kind, Header(**values), parts, fault)

    def clock_note(self) -> tuple[str, ...]:
        if self.options.instrument.utc_offset is not None:
            return ()
        return ("the instrument's clock has no zone and was taken as UTC: give --utc-offset",)


def all_settled(settled: Settled, paths: Iterable[Path], seconds: float) -> bool:
    # Every file is asked about, since asking is what starts its clock.
    return not sum(not settled(path, seconds) for path in paths)


def fingerprint(*content: object) -> str:
    digest = hashlib.sha256()
    for part in content:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:12]


def is_hidden(name: str) -> bool:
    """Files that macOS, Windows and office programs leave behind."""
    return _HIDDEN.search(name) is not None


def natural_order(name: str) -> tuple[list[Any], str]:
    """A key that puts 2 before 10. natsort's import and keys took a twentieth of a short `classify`."""
    pieces: list[Any] = _NUMBER.split(name.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def listing(folder: Path) -> list[Path]:
    """A folder's visible entries, in natural order."""
    entries = [path for path in folder.iterdir() if not is_hidden(path.name)]
    return sorted(entries, key=lambda path: natural_order(path.name))


def whole_lines(path: Path, growing: bool) -> list[str]:
    """A text file's lines. The last one of a growing file counts only once it has ended."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = text.split("\n")
    return lines[:-1] if growing else lines
