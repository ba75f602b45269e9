"""What is needed of a model to report its counts, long after its file has gone."""

from msgspec import Struct


class Labels(Struct):
    hash: str
    classes: list[str]
    confusion: list[list[float]] = []
    prior: list[float] = []
    worms: dict[str, int] = {}
