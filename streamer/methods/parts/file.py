"""The saved detector: one JSON file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from streamer import __version__
from streamer.base.errors import InputError
from streamer.methods.parts.classifier import PartClassifier
from streamer.methods.parts.describe import LOOKS
from streamer.methods.parts.mixture import Mixture

FORMAT = 1
_MOST_BYTES = 2**26
_Positive = Annotated[float, Meta(ge=1e-30, le=1e3)]


class Detector(NamedTuple):
    regions: Sequence[str]  # the names of the region detectors
    classifier: PartClassifier


class _StoredPart(Struct):
    weight: _Positive
    mean: list[Annotated[float, Meta(ge=-10, le=10)]]
    variance: list[_Positive]


class _FileHeader(Struct):
    kind: Literal["streamer-parts"]
    format: int


class _File(_FileHeader):
    software: str
    detectors: Annotated[list[Literal["harris-laplace", "harris-affine", "entropy"]], Meta(min_length=1, max_length=3)]
    ranking: str
    as_paper: bool
    n: Annotated[int, Meta(ge=1)]
    p: Annotated[int, Meta(ge=1, le=10**9)]
    parts: list[_StoredPart]  # best first


def pack(detector: Detector) -> bytes:
    fitted = detector.classifier
    parts = [_StoredPart(*part) for part in zip(*(column.tolist() for column in fitted.mixture_), strict=True)]
    about = __version__, detector.regions, fitted.ranking, fitted.as_paper, fitted.n_, fitted.p_
    return msgspec.json.encode(_File("streamer-parts", FORMAT, *about, parts))  # type: ignore[arg-type]


def read(path: Path) -> Detector:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise msgspec.DecodeError("it is larger than 64 MiB")
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_FileHeader).format) > FORMAT:
            raise InputError(f"{path} has detector format {version}; this streamer reads up to {FORMAT}. Upgrade it.")
        saved = msgspec.json.decode(data, type=_File)
        if saved.n > len(saved.parts):
            raise msgspec.DecodeError("it selects more parts than it has")
        width = 128 if saved.as_paper else 128 + len(LOOKS)
        if any(len(part.mean) != width or len(part.variance) != width for part in saved.parts):
            raise msgspec.DecodeError(f"a part does not have {width} numbers")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or was not made by `streamer parts learn` ({error}).") from error
    rows = (msgspec.structs.astuple(part) for part in saved.parts)
    mixture = Mixture(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))
    classifier = PartClassifier(len(saved.parts), saved.ranking, saved.as_paper)
    return Detector(saved.detectors, classifier.restore(mixture, saved.n, saved.p))
