"""The three ways to join bags and vectors (thesis chapter 6). Each takes samples."""

from collections.abc import Iterator, Sequence
from itertools import product

from sklearn.ensemble import StackingClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from streamer.base.records import Floats
from streamer.methods.distances import PROTOTYPES, DissimilaritySpace
from streamer.methods.folds import InnerFolds
from streamer.methods.kernels import MATCHING, bag_kernels, polynomial_combination
from streamer.methods.parzen import MaximumLikelihood
from streamer.methods.samples import DescribedCrop, reduced_bags, scaled_vectors
from streamer.methods.svm import SIGMAS, GramSVC, Grid, UnitSpread, bandwidths, vector_svm


def stacking(dimensions: int = 16) -> StackingClassifier:
    """An SVM on the held-out posteriors of maximum likelihood and the held-out confidences of the vectors' SVM."""
    bases = [
        ("bags", make_pipeline(reduced_bags(dimensions), MaximumLikelihood())),
        ("vectors", make_pipeline(scaled_vectors(), vector_svm(rbf=True))),
    ]
    return StackingClassifier(bases, make_pipeline(StandardScaler(), vector_svm()), cv=InnerFolds())


def concatenation(dimensions: int = 16, prototypes: int = PROTOTYPES, random_state: int = 0) -> Pipeline:
    """The dissimilarity space beside the vector, each with the same total variance."""
    space = DissimilaritySpace(prototypes, random_state=random_state)
    both: FeatureUnion = make_union(make_pipeline(reduced_bags(dimensions), space, UnitSpread()), scaled_vectors())
    return make_pipeline(both, vector_svm(rbf=True))


class KernelCombination(GramSVC):
    """One SVM on the polynomial combination of the matching kernel and a Gaussian kernel on the vectors."""

    def __init__(
        self,
        dimensions: int = 16,
        sigmas: Sequence[float] = SIGMAS[:2],
        gammas: Sequence[float] = (0.5, 0.15),
        alphas: Sequence[float] = (0.2, 0.8),
    ) -> None:
        self.dimensions, self.sigmas, self.gammas, self.alphas = dimensions, sigmas, gammas, alphas

    def _grid(self, X: Sequence[DescribedCrop]) -> Grid:
        self.bags_, self.vectors_ = reduced_bags(self.dimensions), scaled_vectors().fit(X)
        sigmas = bandwidths(self.bags_.fit_transform(X), self.sigmas)
        return {"sigma": sigmas, "gamma": self.gammas, "alpha": self.alphas}

    def _grams(self, these: Sequence[DescribedCrop], those: Sequence[DescribedCrop], grid: Grid) -> Iterator[Floats]:
        bags = self.bags_.transform(these)
        matching = bag_kernels(bags, bags if these is those else self.bags_.transform(those), grid["sigma"], [MATCHING])
        vectors = self.vectors_.transform(these), self.vectors_.transform(those)
        for (kernel,), gamma, alpha in product(matching, grid["gamma"], grid["alpha"]):
            yield polynomial_combination(kernel, rbf_kernel(*vectors, gamma), alpha)
