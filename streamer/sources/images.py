"""A folder or zip of frames, or of crops."""

from collections.abc import Iterator
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.wire import Message
from streamer.imaging.decode import decode
from streamer.sources.base import WHOLE_S, Options, Settled, Source, all_settled, fingerprint
from streamer.sources.pictures import Pictures

DEFAULT_FPS = 10.0
_ENDINGS = {b"\x89P": b"IEND\xaeB`\x82", b"\xff\xd8": b"\xff\xd9"}
# How long a file that lacks its ending may stand still before it is taken as damaged.
_STALLED_S = 30.0


class Images(Source):
    kind = "images"

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path.resolve().name if path.is_dir() else path.stem, options)
        self._pictures = Pictures(path)
        self._sent: set[str] = set()
        self._start = 0.0

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        names = [name for name in self._pictures.names() if name not in self._sent]
        self.frames = None if settled else len(names)
        if settled:
            all_settled(settled, (self._pictures.path / name for name in names), WHOLE_S)
        for name in names:
            data, fault = b"", None
            try:
                data = self._pictures.read(name)
            except InputError as error:
                fault = str(error)
            if settled and not is_whole(self._pictures.path / name, data, settled):
                return
            if self.boot is None:
                self.boot, self._start = fingerprint(name, data), self._pictures.saved_at(name)
            seq = len(self._sent)
            self._sent.add(name)
            time = self._start + seq / (self.options.fps or DEFAULT_FPS)
            fault = fault or (None if data else "the file is empty")
            kind = "rois" if self.options.rois else "frame"
            # The decoder goes by content, so any encoding but raw will do here.
            yield self.message(kind, seq, [data], fault, time=time, encoding="png", file=name)
        if not settled:
            yield self.message("end", len(self._sent))


def is_whole(path: Path, data: bytes, settled: Settled) -> bool:
    """Whether the program that writes an image has finished with it."""
    if not settled(path, WHOLE_S) or path.stat().st_size != len(data):
        return False
    if data[:2] in _ENDINGS:
        return data.endswith(_ENDINGS[data[:2]]) or settled(path, _STALLED_S)
    try:
        decode(data)
    except InputError:
        return settled(path, _STALLED_S)
    return True
