"""Segmentation and the global features, against cases that are worked out here."""

import math

import numpy as np
import pytest
from pytest import approx
from sklearn.mixture import GaussianMixture

from streamer.methods import texture, vectors
from streamer.methods.segmentation import GreyMixture, fit_mixture, segment


def box(height, width):
    return np.pad(np.ones((height, width), np.uint8), 3)


def test_em_on_a_histogram_finds_what_scikit_learn_finds_on_the_pixels():
    rng = np.random.default_rng(0)
    pixels = np.r_[rng.normal(120, 25, 600), rng.normal(180, 4, 2400)].round().astype(np.uint8)
    theirs = GaussianMixture(2, covariance_type="spherical", tol=1e-8, random_state=0).fit(
        pixels[:, None].astype(float)
    )
    ours, order = fit_mixture(np.bincount(pixels, minlength=256)), theirs.means_.ravel().argsort()
    expected = theirs.weights_[order], theirs.means_.ravel()[order], theirs.covariances_[order]
    assert np.array(ours) == approx(np.array(expected), rel=2e-3)


def test_the_cut_is_the_bayes_boundary():
    # With equal variances it lies at (100 + 200) / 2 + 400 ln(0.1 / 0.9) / 100 = 141.2.
    odds = GreyMixture(np.array([0.1, 0.9]), np.array([100.0, 200.0]), np.array([400.0, 400.0])).brighter_odds()
    assert np.flatnonzero(odds > 0).tolist() == list(range(142, 256))


@pytest.mark.parametrize(("ground", "level"), [(190, 60), (0, 120)])
def test_a_hollow_organism_is_filled_on_either_ground(ground, level):
    crop = np.where(box(12, 16), level, ground).astype(np.uint8)
    crop[6:12, 6:16] = ground
    assert np.array_equal(segment(crop), box(12, 16))


def test_simple_shape():
    # The outline through the edge pixels' centres is 2 (5 + 11) long. A side's variance is its square over 12.
    expected = [*np.log1p([72, 32, 32**2 / 72, 0]), 1 / 4, math.sqrt(3 / 4), 1, 1]
    assert vectors.simple_shape(box(6, 12)) == approx(expected)
    assert np.expm1(vectors.simple_shape(box(6, 12), pixel=2)[:2]) == approx([288, 64])

    ell = box(4, 4)
    ell[3:5, 5:7] = 0
    assert vectors.simple_shape(ell)[6:] == approx([12 / 14, 12 / 16])
    assert np.expm1(vectors.simple_shape(np.hstack([box(2, 2), box(2, 6)]))[3]) == approx(4)


def test_hu_moments():
    along, across = (12**2 - 1) / 12 / 72, (6**2 - 1) / 12 / 72
    assert np.exp(vectors.hu_moments(box(6, 12))) == approx([along + across, (along - across) ** 2, 0, 0, 0, 0, 0])


def test_granulometry():
    # Either element takes r from each side. A square adds r² at each corner, and a diamond r (r - 1) / 2.
    expected = [
        area / 100
        for r in (1, 2, 3, 4)
        for corner in (r * r, r * (r - 1) / 2)
        for area in (100 - (10 - 2 * r) ** 2, 40 * r + 4 * corner)
    ]
    assert vectors.granulometry(box(10, 10)) == approx(expected)


def test_intensity_moments():
    crop, mask = np.array([[10, 10, 10, 50, 255]], np.uint8), np.array([[1, 1, 1, 1, 0]])
    bits = -(0.75 * math.log2(0.75) + 0.25 * math.log2(0.25))
    assert vectors.intensity(crop, mask) == approx([20, 300**0.5, 6000 / 300**1.5, 210_000 / 300**2, bits])


def test_binary_patterns_count_only_the_organism():
    crop, mask = np.full((21, 21), 100, np.uint8), np.zeros((21, 21), np.uint8)
    crop[5, 5], crop[15, 15] = 200, 0
    mask[5, 5] = mask[15, 15] = 1
    # A peak has no brighter neighbour, and a pit has all 8, 16 or 24.
    expected = np.zeros(54)
    expected[[0, 8, 10, 10 + 16, 28, 28 + 24]] = 0.5
    assert texture.binary_patterns(crop, mask) == approx(expected)


def test_cooccurrence_of_stripes():
    crop = np.pad(np.tile(np.array([0, 32, 0, 32, 0], np.uint8), (4, 1)), 3, constant_values=255)
    found = dict(zip(texture.STEPS, texture.cooccurrence(crop, box(4, 5)).reshape(4, 35).T, strict=True))
    # Across the stripes, half of the pairs are levels (0, 2) and half (2, 0). Along them, 3/5 are (0, 0).
    assert found[1, 0] == approx([1 / 2, 4, math.log(2), 1 / 5])
    assert found[0, 1] == approx([0.6**2 + 0.4**2, 0, -0.6 * math.log(0.6) - 0.4 * math.log(0.4), 1])


def test_shape_index():
    y, x = np.mgrid[-20:21, -20:21].astype(float)
    # A bowl's flowlines are straight, so T = 0. On the saddle xy at (x, y) = (4, 2), N = 16 and T = -12.
    assert texture.shape_index(x * x + y * y, 1)[22, 24] == approx(0.5 - math.atan(1) / math.pi, abs=1e-3)
    assert texture.shape_index(x * y, 1)[22, 24] == approx(0.5 - math.atan(4 / 28) / math.pi, abs=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (2, 3), (300, 280)])
def test_any_crop_gives_a_whole_finite_vector(shape):
    for crop in (np.zeros(shape, np.uint8), np.random.default_rng(0).integers(0, 256, shape, np.uint8)):
        assert [np.isfinite(vector(crop)).sum() for vector in vectors.VECTORS.values()] == [230, 179]
