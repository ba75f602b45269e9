"""The model file: a zip of a JSON card, ONNX graphs and arrays, with no pickles."""

import io
import zipfile
import zlib
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from streamer.base.errors import InputError
from streamer.base.records import Floats
from streamer.classifier.own_network import NetworkInput

FORMAT = 1
SHIPPED = "flowcam"
CARD, NETWORK, WEIGHTS = "model.json", "network.onnx", "weights.npz"
_MOST_BYTES = 2**29


class Domain(Struct, omit_defaults=True):
    """The pictures that a model was trained on."""

    instrument: str | None = None
    magnification: str | None = None
    um_per_px: tuple[float, float] | None = None  # the pixel sizes that it suits
    size_um: tuple[float, float] | None = None
    fixation: str | None = None


class Head(Struct):
    """A classifier on the first `prototypes` distances, and how it did on held-out images."""

    prototypes: int
    # Familiarity is a weighted sum of the signs in `novelty.signs`; below the least, a crop is unknown.
    sign_weights: list[float] = []
    least_familiarity: float = 0.0
    confusion: list[list[float]] = []  # true class by counted class, `unknown` last


class Lesson(Struct):
    """One data folder's labels, as `streamer teach` added them."""

    parent: str | None  # the hash of the model that was taught
    since: float  # when the folder's first label was given, which tells one folder from another
    until: float  # when its last one was
    classes: list[int]
    prototypes: int  # how many it put at the end of `prototype_classes`


class Card(Struct, kw_only=True):
    format: int = FORMAT
    software: str
    descriptors: Literal["learned", "sift", "own", "whole"]
    classes: Annotated[list[str], Meta(min_length=2)]
    heads: Annotated[list[Head], Meta(min_length=1)]  # the default first
    images: list[int] = []  # of each class, in training
    prior: list[Annotated[float, Meta(gt=0)]] = []  # the mix of classes that the probabilities assume
    prototype_classes: list[int] = []
    worms: dict[str, int] = {}
    domain: Domain = field(default_factory=Domain)
    network_input: NetworkInput | None = None
    credit: str | None = None
    lessons: list[Lesson] = []


class _Version(Struct):
    format: int


class ModelFile:
    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                    raise InputError(f"{name} unpacks to more than 512 MiB, which no model may.")
                self.members = {
                    member.filename: archive.open(member).read(member.file_size) for member in archive.infolist()
                }
            if (version := msgspec.json.decode(self[CARD], type=_Version).format) > FORMAT:
                raise InputError(f"{name} has model format {version}; this streamer reads up to {FORMAT}. Upgrade it.")
            self.card = msgspec.json.decode(self[CARD], type=Card)
        except (zipfile.BadZipFile, zlib.error, msgspec.DecodeError, EOFError, RuntimeError, ValueError) as error:
            raise self.damaged(error) from error

    def __getitem__(self, member: str) -> bytes:
        if member not in self.members:
            raise self.damaged(f"it has no {member}")
        return self.members[member]

    def array(self, name: str) -> Floats:
        try:
            array: Floats = np.load(io.BytesIO(self[f"{name}.npy"]), allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise self.damaged(error) from error
        return array

    def damaged(self, cause: object) -> InputError:
        return InputError(f"{self.name} is damaged or is not a streamer model ({cause}). Copy it again.")


def read(name: str) -> ModelFile:
    """A model by its path, or the shipped one by its name."""
    if name == SHIPPED:
        return ModelFile(resources.files("streamer.classifier").joinpath("flowcam.model").read_bytes(), name)
    if not Path(name).is_file():
        raise InputError(f"There is no model file {name}. Give a file made by `streamer train`, or `flowcam`.")
    if Path(name).stat().st_size > _MOST_BYTES:
        raise InputError(f"{name} is larger than 512 MiB, which no model may be.")
    return ModelFile(Path(name).read_bytes(), name)


def pack(card: Card, members: dict[str, bytes], arrays: dict[str, Floats]) -> bytes:
    """The same content always gives the same bytes, and so the same hash."""
    members = {CARD: msgspec.json.encode(card), **members}
    for name, array in arrays.items():
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        members[f"{name}.npy"] = file.getvalue()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            # Weights hardly shrink, and unpacking them would take half of the time that a model needs to load.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_STORED)
    return packed.getvalue()


def embedding_name(prototypes: int) -> str:
    return f"embedding-{prototypes}.onnx"


def lesson_name(number: int, part: str = "shares.onnx") -> str:
    return f"lessons/{number}/{part}"


def head_name(prototypes: int) -> str:
    return f"head-{prototypes}.onnx"
