"""What is needed of a model to report its counts, long after its file has gone."""

from msgspec import Struct


class Labels(Struct):
    hash: str
    classes: list[str]
    confusion: list[list[float]] = []
    prior: list[float] = []
    worms: dict[str, int] = {}
    taught_until: float = 0.0  # labels given up to this time may have trained it, and so cannot judge it
