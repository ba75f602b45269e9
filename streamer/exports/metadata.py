"""What archives ask about a data set, and no instrument records."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from streamer.base import config
from streamer.base.errors import refuse


class Taxon(Struct, forbid_unknown_fields=True):
    name: str | None = None
    aphia_id: Annotated[int, Meta(ge=1)] | None = None


class Metadata(Struct, kw_only=True):
    title: str | None = None
    summary: str | None = None
    institution: str | None = None
    creator: str | None = None
    email: str | None = None
    license: str | None = None
    info_url: str | None = None
    # For whatever was recorded without a position.
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=180)] | None = None
    taxa: dict[str, Taxon] = {}  # by class
    not_taxa: list[str] = []

    @property
    def position(self) -> tuple[float, float] | None:
        return None if self.lat is None or self.lon is None else (self.lat, self.lon)

    def lacking(self, *names: str) -> str:
        """The flags for those of these fields that are not given."""
        return ", ".join(f"--{name.replace('_', '-')}" for name in names if getattr(self, name) in (None, ""))


def load(path: Path | None, flags: dict[str, Any]) -> Metadata:
    """Flags win over the file. Raises one error that lists every problem."""
    problems: list[str] = []
    written = config.convert(config.read_toml(path), Metadata, f"{path}: ", problems) if path else Metadata()
    given = {name: value for name, value in flags.items() if value is not None}
    checked = config.convert(given, Metadata, "--", problems)
    metadata = msgspec.structs.replace(written, **{name: getattr(checked, name) for name in given})
    if not problems and (metadata.lat is None) != (metadata.lon is None):
        problems.append(f"A position needs {metadata.lacking('lat', 'lon')} too.")
    refuse(problems)
    return metadata
