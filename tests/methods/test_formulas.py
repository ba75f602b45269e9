"""The thesis's classifiers, against cases that are worked out here."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist
from scipy.stats import norm, t

from streamer.methods.bags import BagPCA
from streamer.methods.distances import DissimilaritySpace, HausdorffNeighbours, classical_mds, hausdorff
from streamer.methods.folds import InnerFolds, deal
from streamer.methods.kernels import EXPECTED_LIKELIHOOD, MATCHING, bag_kernels, polynomial_combination
from streamer.methods.parzen import MaximumLikelihood, best_bandwidth
from streamer.methods.scores import paired_p, score_rows


def line(*points):
    return np.array(points, np.float32)[:, None]


A, B = line(0, 1), line(0, 3, 5)


def test_pca_is_fitted_on_the_pooled_descriptors_and_keeps_bags_apart():
    bags = [np.array([[0.0, 0.0]]), np.array([[3.0, 4.0], [6.0, 8.0]])]
    assert [bag.ravel().round(6).tolist() for bag in BagPCA(1).fit_transform(bags)] == [[-5], [0, 5]]


def test_a_bags_likelihood_is_the_product_of_its_parzen_densities():
    fitted, query = MaximumLikelihood(bandwidth=2).fit([line(0), line(1), B], ["a", "a", "b"]), [line(1, 4), line(0)]
    expected = np.array(
        [[math.prod(norm.pdf(q, points.ravel(), 2).mean() for q in bag.ravel()) for points in (A, B)] for bag in query]
    )
    assert np.exp(fitted.log_likelihoods(query)) == approx(expected, rel=1e-5)
    assert fitted.predict_proba(query) == approx(expected / expected.sum(axis=1, keepdims=True), rel=1e-5)
    assert fitted.predict([*query, line(4000)]).tolist() == ["b", "a", "b"]


def test_the_bandwidth_maximises_leave_one_out_likelihood():
    # Two points d apart in D dimensions give -D ln s - d² / 2s², which peaks at s = d / sqrt(D).
    assert best_bandwidth(np.array([[0.0, 0.0], [3.0, 4.0]]), unit=5) == approx(5 / math.sqrt(2), rel=0.01)


def test_the_hausdorff_average_is_the_larger_direction():
    # From A to B it is (0 + 1) / 2, and back (0 + 2 + 4) / 3.
    assert hausdorff([A, B], [B, line(1)]) == approx(np.array([[2, 1 / 2], [0, 7 / 3]]))


def test_neighbours_vote():
    bags, labels = [line(x) for x in (0, 1, 2, 3, 10, 11, 12, 2.4)], list("aaaabbbb")
    answers = [HausdorffNeighbours((k,)).fit(bags, labels).predict([line(2.5), line(9)]).tolist() for k in (1, 3)]
    assert answers == [["b", "b"], ["a", "b"]]


def test_the_three_kernels():
    def minor(*distances):
        return np.mean(np.exp(-np.square(distances) / 4 / 1.5**2))

    matching = (minor(0, 1) + minor(0, 2, 4)) / 2
    # Half of B's three descriptors rounds up to two, and half of A's two is one.
    hybrid = (minor(0, 3, 1, 2) + minor(0, 2, 4)) / 2
    every = minor(0, 3, 5, 1, 2, 4)
    for betas, expected in (([MATCHING], [matching]), ([EXPECTED_LIKELIHOOD], [every]), ([0.5, 1], [hybrid, every])):
        assert bag_kernels([A, B], [B, A], [1.5], betas)[0, :, 0, 0] == approx(expected)


def test_the_expected_likelihood_kernel_is_the_integral_of_two_densities():
    x = np.linspace(-15, 20, 3501)
    first, second = (norm.pdf(x, bag, 1.5).mean(axis=0) for bag in (A, B))
    kernel = bag_kernels([A], [B], [1.5], [EXPECTED_LIKELIHOOD]).item()
    assert kernel / math.sqrt(4 * math.pi * 1.5**2) == approx(np.trapezoid(first * second, x))


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_kernels_in_blocks_agree_with_a_plain_loop(beta):
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(rng.integers(1, 60), 4)) for _ in range(12)]

    def directed(a, b):
        return np.exp(-np.sort(cdist(a, b, "sqeuclidean"))[:, : max(1, math.ceil(beta * len(b) - 1e-9))] / 4).mean()

    expected = [[(directed(a, b) + directed(b, a)) / 2 for b in bags] for a in bags]
    assert bag_kernels(bags, bags, [1], [beta])[0, 0] == approx(np.array(expected), rel=1e-4)


def test_the_polynomial_combination():
    assert polynomial_combination(np.array(0.5), np.array(0.2), alpha=0.25) == approx(1.25 * 0.45)


def test_mds_recovers_a_rectangle_and_drops_what_is_not_euclidean():
    corners = np.array([[0, 0], [4, 0], [0, 2], [4, 2]])
    assert np.abs(classical_mds(cdist(corners, corners), 2)) == approx(np.tile([2, 1], (4, 1)))
    no_triangle = np.array([[0, 1, 4], [1, 0, 1], [4, 1, 0]])
    assert np.abs(classical_mds(no_triangle, 9)) == approx(np.array([[2, 0, 0], [0, 0, 0], [2, 0, 0]]), abs=1e-6)


def test_a_dissimilarity_space_has_one_distance_for_each_prototype():
    bags = [line(x) for x in (0, 10, 20, 30)]
    space = DissimilaritySpace(3, random_state=1).fit(bags)
    assert len(set(space.rows_)) == 3
    assert space.transform([line(4)])[0] == approx(np.abs(10 * space.rows_ - 4))


def test_folds_are_stratified_and_seeded_and_keep_copies_together():
    labels, places = np.repeat([0, 1, 2], [20, 10, 3]), np.r_[0:20, 0:10, 0, 0, 1]
    folds = deal(labels, places, 5, seed=0)
    assert [np.bincount(folds[labels == label]).tolist() for label in (0, 1)] == [[4] * 5, [2] * 5]
    assert folds[30] == folds[31] != folds[32]
    assert [np.array_equal(folds, deal(labels, places, 5, seed)) for seed in (0, 1)] == [True, False]


def test_inner_folds_test_each_image_once_and_fit_on_every_class():
    labels = np.array([5, 5, 7, 9, 9, 9])
    splits = list(InnerFolds().split(labels, labels))
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(6))
    assert [set(labels[fitted]) for fitted, _ in splits] == [{5, 7, 9}] * 3


def test_the_paired_test():
    # The gains have a mean of 0.2 and a variance of 0.01, which is widened by 1/3 + 1/2.
    first, second = np.array([0.6, 0.8, 0.7]), np.array([0.5, 0.6, 0.4])
    assert paired_p(first, second) == approx(2 * t.sf(0.2 / math.sqrt(0.01 * 5 / 6), 2))
    assert paired_p(first, first) == 1


def test_a_rows_figures():
    row = score_rows(np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1]), {"m": np.array([0, 1, 0, 0])})["m"]
    # The classes' F1 are 4/5 and 2/3.
    assert (row["accuracy"], row["accuracy_sd"], row["macro_f1"]) == (0.75, 0.3536, 0.7333)
