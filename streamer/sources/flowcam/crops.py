"""Finds each particle's picture: in a collage, in a whole frame, or in a file of its own."""

import re
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.records import Image
from streamer.imaging.decode import Encoded, decode
from streamer.sources.base import IMAGE_SUFFIXES, WHOLE_S, Settled, listing
from streamer.sources.flowcam.particles import Particle

_NUMBERED = re.compile(r"(.*?)[_-]?(\d+)$")


class NotYetError(Exception):
    """The picture has not been written yet."""


class Crops:
    """For one look at a run's folder."""

    def __init__(self, table: Path, stem: str, alone: bool, ids: list[int], settled: Settled | None) -> None:
        self._settled = settled
        files = [path for path in listing(table.parent) if path.suffix.lower() in IMAGE_SUFFIXES]
        self._by_name = {path.name.lower(): path for path in files}
        # Renaming a run renames its pictures but not the names inside its list, so numbers serve too.
        self._by_number: dict[int, Path] = {}
        for path in files:
            match = _NUMBERED.match(path.stem)
            prefix = match[1].lower() if match else "cal_image"
            if match and prefix != "cal_image" and (alone or prefix in (stem.lower(), "rawfile")):
                self._by_number.setdefault(int(match[2]), path)
        self._in_frames = any(name.startswith("rawfile") for name in self._by_name)
        # Single pictures are numbered from 0, particles from 1.
        self._id_offset = 1 if 0 in self._by_number and 0 not in ids else 0
        self._page: tuple[Path | None, Image | None] = None, None

    def picture(self, particle: Particle) -> tuple[bytes, str | None]:
        """A PNG file, or nothing and the reason."""
        try:
            return self._cut(particle), None
        except InputError as error:
            if self._settled:
                raise NotYetError from error
            return b"", f"no picture: {error}"

    def _cut(self, particle: Particle) -> bytes:
        path = self._path(particle)
        if self._settled and not self._settled(path, WHOLE_S):
            raise NotYetError
        if self._page[0] != path:
            try:
                self._page = path, decode(path.read_bytes())
            except InputError:
                self._page = path, None
        if (page := self._page[1]) is None:
            raise InputError(f"{path.name} is cut short or damaged")
        width, height = particle.width, particle.height
        in_frame = path.name.lower().startswith("rawfile")
        left, top = (particle.x, particle.y) if in_frame else (particle.left, particle.top)
        if page.shape[:2] == (height, width) or (width is None and left is None and particle.file is None):
            return Encoded.of(page)
        if not width or not height or left is None or top is None or (particle.file is None and not in_frame):
            raise InputError("the list does not say in which collage, and where, a particle lies")
        crop = page[top : top + height, left : left + width]
        # A collage starts black, and is filled as particles come.
        if not crop.size or (not in_frame and crop.shape[:2] != (height, width)) or not crop.any():
            raise InputError(f"{path.name} has nothing where the list places a particle")
        return Encoded.of(crop)

    def _path(self, particle: Particle) -> Path:
        if particle.file is None:
            path = self._by_number.get((particle.frame or 0) if self._in_frames else particle.id - self._id_offset)
        elif (path := self._by_name.get(particle.file.lower())) is None and (
            match := _NUMBERED.match(Path(particle.file).stem)
        ):
            path = self._by_number.get(int(match[2]))
        if path is None:
            raise InputError(f"{particle.file or 'its image file'} is missing")
        return path
