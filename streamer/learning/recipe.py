"""What a model is made of, before any crop is seen."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from streamer import __version__
from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN
from streamer.classifier import file
from streamer.classifier.file import Card, Domain, Head
from streamer.classifier.own_network import NetworkInput, OwnNetwork, read_description

# A model suits pixels up to this factor larger or smaller than those it was trained on.
_SCALE_SLACK = 1.4


@dataclass
class Recipe:
    descriptors: Literal["learned", "sift", "own"] = "learned"
    prototypes: int = 256
    network: bytes = b""
    weights: bytes | None = None  # of a learned network, for tuning it later
    network_input: NetworkInput | None = None
    domain: Domain = field(default_factory=Domain)
    worms: dict[str, int] = field(default_factory=dict)
    credit: str | None = None
    variants: float = 6  # the most for each crop of a thin class
    fill_rows: int = 27_000  # thin classes are filled out to an equal share of this
    unknown_share: float = 0.06  # the most of its own held-out crops that the model may call unknown
    refit: bool = True  # once the held-out crops have judged the head, fit it again with them
    curated: bool = False  # class sizes reflect the collectors' effort, not the water
    pictures: bool = True  # whether the file holds the prototypes' crops


def recipe_for(
    descriptors: str,
    prototypes: int,
    network: str | None = None,
    um_per_px: float | None = None,
    size_um: float | tuple[float, ...] | None = None,
    **about: str | None,
) -> Recipe:
    if size_um is not None and not (
        isinstance(size_um, tuple) and len(size_um) == 2 and 0 <= size_um[0] < size_um[1] < 1e9
    ):
        raise InputError("--size-um needs the least and the greatest size, as in 55,300.")
    suits = None if um_per_px is None else (round(um_per_px / _SCALE_SLACK, 4), round(um_per_px * _SCALE_SLACK, 4))
    domain = Domain(um_per_px=suits, size_um=size_um and (size_um[0], size_um[1]), **about)
    shipped = file.read(file.SHIPPED)
    recipe = Recipe(prototypes=prototypes, domain=domain, worms=shipped.card.worms)
    if descriptors == "sift":
        if network:
            raise InputError("--network has no use with --descriptors sift.")
        recipe.descriptors = "sift"
    elif network and network.lower().endswith(".toml"):
        recipe.descriptors = "own"
        recipe.network_input, recipe.network = read_description(Path(network))
        recipe.network_input.classes = []
    elif network and network.lower().endswith(".onnx"):
        raise InputError(f"Describe the input of {network} in a TOML file, and give that file to --network.")
    else:
        base = file.read(network) if network else shipped
        if base.card.descriptors not in ("learned", "own"):
            raise InputError(f"{base.name} holds no descriptor network.")
        recipe.descriptors, recipe.network_input = base.card.descriptors, base.card.network_input
        recipe.network, recipe.weights = base[file.NETWORK], base.members.get(file.WEIGHTS)
        recipe.credit = base.card.credit and f"Network: {base.card.credit.removeprefix('Network: ')}"
    return recipe


def wrap_classifier(description: Path) -> bytes:
    """A model file in which the user's network does all the work."""
    described, network = read_description(description)
    classes = described.classes
    if len(classes) < 2 or len(set(classes)) < len(classes) or UNKNOWN in classes:
        raise InputError(f"{description}: `classes` must name each of the network's scores once, and none `unknown`.")
    OwnNetwork(network, described, described.network)
    card = Card(software=__version__, descriptors="whole", classes=classes, heads=[Head(0)], network_input=described)
    return file.pack(card, {file.NETWORK: network}, {})
