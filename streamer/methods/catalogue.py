"""The rows of the comparison."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.pipeline import make_pipeline

from streamer.base.errors import InputError
from streamer.methods.default import DaemonDefault
from streamer.methods.distances import DissimilaritySpace, HausdorffNeighbours, MdsSVC
from streamer.methods.joined import KernelCombination, concatenation, stacking
from streamer.methods.kernels import EXPECTED_LIKELIHOOD
from streamer.methods.parzen import MaximumLikelihood
from streamer.methods.samples import BAGS, VECTOR, reduced_bags, scaled_vectors
from streamer.methods.svm import BagSVC, vector_svm


class Setup(NamedTuple):
    folds: int = 10
    seed: int = 0
    detector: str = "dog"
    features: str | None = None  # by default "vpr" on a dark ground, else "flowcam"
    dimensions: int = 16


class Method(NamedTuple):
    build: Callable[[Setup], Any]  # an unfitted estimator that takes samples
    needs: tuple[str, ...]
    pair_bytes: int = 0  # memory at its peak, for each pair of images: as traced, rounded up
    note: str | None = None


def _on_bags(*steps: Callable[[Setup], Any], pair_bytes: int = 0, note: str | None = None) -> Method:
    def build(setup: Setup) -> Any:
        return make_pipeline(reduced_bags(setup.dimensions), *(step(setup) for step in steps))

    return Method(build, (BAGS,), pair_bytes, note)


METHODS = {
    "max-likelihood": _on_bags(lambda _: MaximumLikelihood()),
    "neighbours": _on_bags(lambda _: HausdorffNeighbours(), pair_bytes=16),
    "matching-kernel": _on_bags(lambda _: BagSVC(), pair_bytes=40),
    "likelihood-kernel": _on_bags(lambda _: BagSVC([EXPECTED_LIKELIHOOD]), pair_bytes=32),
    "hybrid-kernel": _on_bags(lambda _: BagSVC([0.1, 0.25]), pair_bytes=80),
    "mds": _on_bags(
        lambda _: MdsSVC(), pair_bytes=32, note="It sees the test images, though not their labels, when it embeds."
    ),
    "dissimilarity": _on_bags(lambda s: DissimilaritySpace(random_state=s.seed), lambda _: vector_svm()),
    "vectors": Method(lambda _: make_pipeline(scaled_vectors(), vector_svm(rbf=True)), (VECTOR,)),
    "stacking": Method(lambda s: stacking(s.dimensions), (BAGS, VECTOR)),
    "kernel-combination": Method(lambda s: KernelCombination(s.dimensions), (BAGS, VECTOR), pair_bytes=48),
    "concatenation": Method(lambda s: concatenation(s.dimensions, random_state=s.seed), (BAGS, VECTOR)),
    "daemon": Method(
        lambda _: DaemonDefault(),
        (),
        note="The default of `streamer train`. Its network was trained on the LifeWatch training images, "
        "so on those this row is too high.",
    ),
}


def named(text: str | None) -> list[str]:
    """The methods in a list separated by commas; all of them if there is no list."""
    if text is None:
        return list(METHODS)
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if strangers := [name for name in names if name not in METHODS]:
        raise InputError(f"--methods: there is no method {strangers[0]!r}. Choose from {', '.join(METHODS)}.")
    return names
