"""What is found in frames, and what must not be."""

import cv2
import numpy as np
import pytest
from helpers import film, frames_of, play, weave
from rig import frame
from water import drifting, water

from streamer.base.errors import InputError
from streamer.imaging.deinterlace import split


def busy(count, first=0, organisms=3):
    return [water(n, drifting(n, organisms)) for n in range(first, first + count)]


def clear(count, first=1000, **options):
    return [water(n, **options) for n in range(first, first + count)]


@pytest.mark.parametrize("invert", [False, True])
def test_boxes_are_exact_on_either_ground(invert):
    images = [water(0, [(100, 60, 10)]), *clear(5)]
    (found,) = play(film([255 - image if invert else image for image in images])).objects
    assert (found.frame, found.field, found.x, found.y, found.width, found.height) == (0, 0, 90, 50, 21, 21)


def test_fields_are_interpolated_and_never_mixed():
    image = np.array([[200], [10], [200], [30], [100], [50]], np.uint8)
    (first, bottom), (second, top) = split(image, "bottom-first")
    assert (first, second) == (1, 0)
    assert top.ravel().tolist() == [200, 200, 200, 150, 100, 100]
    assert bottom.ravel().tolist() == [10, 10, 20, 30, 40, 50]


@pytest.mark.parametrize(
    ("interlace", "fields"), [("top-first", [0] * 3 + [1] * 2), ("bottom-first", [0] * 2 + [1] * 3)]
)
def test_each_field_is_an_exposure_with_its_own_volume(interlace, fields):
    played = play(film(list(map(weave, busy(12), busy(12, 50, 2))), interlace=interlace, volume_ml=5))
    assert (played.counts["objects"], played.counts["volume_ml"], played.alerts) == (60, 120, set())
    assert [o.field for o in played.objects if o.frame == 0] == fields


def test_single_fields_come_at_half_height():
    names = ["top-field", "bottom-field"]
    played = play(frame(image[n % 2 :: 2], n, interlace=names[n % 2], volume_ml=5) for n, image in enumerate(busy(14)))
    assert (played.counts["objects"], played.counts["volume_ml"]) == (42, 70)
    assert abs(played.objects[2].y - 106) <= 1


def test_pictures_that_contradict_the_interlace_raise_an_alert():
    assert play(film(list(map(weave, busy(12), busy(12, 50))), interlace="none")).alerts == {"interlace-mismatch"}
    assert play(film(busy(12), interlace="top-first")).alerts == {"interlace-mismatch"}
    assert play(film(busy(12), interlace="none")).alerts == set()


@pytest.mark.parametrize("count", [1, 2, 3, 10])
def test_short_runs_with_a_crowded_first_frame(count):
    crowded = water(99, [(20 + 40 * x, 20 + 40 * y, 9) for x in range(7) for y in range(6)])
    counts = play(film([crowded, *busy(count - 1)])).counts
    assert (frames_of(counts), counts["objects"]) == ({"processed": count}, 42 + 3 * (count - 1))


def test_frames_of_another_size_start_a_new_background():
    small = [water(n, [(30 + 20 * n, 50, 8)], (101, 203), ground=120) for n in range(3)]
    counts = play(film([*busy(7), *small, *busy(2, 7)])).counts
    assert (frames_of(counts), counts["objects"]) == ({"processed": 12}, 30)


def test_sizes_and_the_minimum_size():
    images = [water(0, [(70, 100, 30), (220, 120, 60)]), *clear(4)]
    played = play(film(images, um_per_px=0.5), min_size_um=50.0)
    (found,) = played.objects
    assert (found.esd_um, found.length_um, found.width_um) == pytest.approx((60, 60, 60), rel=0.01)
    assert (found.area_um2, found.biovolume_um3) == pytest.approx((np.pi * 30**2, np.pi / 6 * 60**3), rel=0.02)
    assert played.counts["left_out"] == {"too_small": 1}
    assert played.counts["classes"]["unknown"]["size_spectrum"] == [[pytest.approx(50.8, abs=0.01), 64, 1]]
    assert [o.esd_um for o in play(film(images)).objects] == [None, None]
    with pytest.raises(InputError, match="needs a pixel size"):
        play(film(images), min_size_um=50.0)


def test_pixels_that_are_not_square():
    image = water(0)
    cv2.ellipse(image, (150, 120), (60, 30), 0, 0, 360, 60, cv2.FILLED)
    (found,) = play(film([image, *clear(4)]), um_per_px=(1.0, 2.0)).objects
    assert (found.length_um, found.width_um, found.esd_um) == pytest.approx((121, 121, 121), rel=0.025)


def test_a_cell_inside_a_chains_curve_is_measured_apart():
    chain = water(0)
    cv2.ellipse(chain, (160, 120), (80, 80), 0, 40, 320, 60, 8)
    both = cv2.circle(chain.copy(), (160, 120), 10, 60, cv2.FILLED)
    (alone,) = play(film([chain, *clear(4)], um_per_px=1)).objects
    large, cell = play(film([both, *clear(4)], um_per_px=1)).objects
    assert (large.area_um2, cell.area_um2) == (alone.area_um2, 317)


def test_the_pieces_of_one_organism_are_one_object():
    (found,) = play(film([water(0, [(60 + 17 * n, 100, 6) for n in range(8)]), *clear(4)])).objects
    assert found.width == 132


def test_only_objects_on_the_top_or_left_edge_are_left_out():
    image = water(0, [(0, 100, 12), (100, 0, 12), (319, 100, 12), (100, 239, 12)])
    counts = play(film([image, *clear(4)], volume_ml=1)).counts
    assert (counts["objects"], counts["left_out"], counts["volume_ml"]) == (2, {"edge": 2}, 5)


@pytest.mark.parametrize("wobble", [0, 1])
def test_a_speck_that_stays_is_counted_once_and_leaves_no_ghost(wobble):
    stuck = [water(n, [(100 + wobble * (n % 3), 100, 6)], (160, 160)) for n in range(500)]
    counts = play(film([*clear(10, shape=(160, 160)), *stuck, *clear(10, shape=(160, 160))])).counts
    assert (frames_of(counts), counts["objects"]) == ({"processed": 520}, 1)


def test_a_speck_in_both_fields_is_counted_once():
    stuck = [water(n, [(100, 100, 6)]) for n in range(30)]
    assert play(film([*clear(6), *stuck], interlace="top-first")).counts["objects"] == 1


def test_dirt_that_was_always_there_is_never_counted():
    images = [water(n, [(300, 220, 9), *drifting(n, 2)]) for n in range(8)]
    assert play(film([*images, *clear(3)])).counts["objects"] == 16


@pytest.mark.parametrize("invert", [False, True])
def test_flicker_and_a_drifting_lamp_make_no_objects(invert):
    rng, vignette = np.random.default_rng(0), np.linspace(0.7, 1.05, 320)
    gains = np.linspace(1, 0.6, 150) * rng.uniform(0.85, 1.15, 150)
    images = [
        (water(n, [(300, 220, 9), *drifting(n, 1)]) * vignette * g).clip(0, 255).astype(np.uint8)
        for n, g in enumerate(gains)
    ]
    counts = play(film([255 - image if invert else image for image in images])).counts
    assert (frames_of(counts), counts["objects"]) == ({"processed": 150}, 150)


def test_a_shadow_that_grows_slowly_makes_no_objects():
    shadow = cv2.GaussianBlur(cv2.circle(np.zeros((120, 120)), (60, 60), 20, 1, cv2.FILLED), (0, 0), 6)
    images = [(water(n, shape=(120, 120)) - shadow * n / 8).astype(np.uint8) for n in range(500)]
    assert play(film(images)).counts["objects"] == 0


@pytest.mark.parametrize("at", [0, 2, 8])
@pytest.mark.parametrize(
    "picture",
    [
        water(7, ground=4),
        np.zeros((240, 320), np.uint8),
        np.full((240, 320), 128, np.uint8),
        np.random.default_rng(0).integers(0, 256, (240, 320), np.uint8),
    ],
    ids=["missed flash", "black", "grey screen", "snow"],
)
def test_a_picture_of_no_water_is_unusable(picture, at):
    images = busy(12)
    images.insert(at, picture)
    counts = play(film(images, volume_ml=1)).counts
    assert (frames_of(counts), counts["objects"], counts["volume_ml"]) == ({"processed": 12, "unusable": 1}, 36, 12)


def test_a_missed_flash_in_one_field_costs_only_its_volume():
    images = [*map(weave, busy(6), busy(6, 50)), weave(busy(1, 6)[0], water(0, ground=3))]
    counts = play(film(images, interlace="top-first", volume_ml=1)).counts
    assert (frames_of(counts), counts["objects"], counts["volume_ml"]) == ({"processed": 7}, 39, 13)


@pytest.mark.parametrize("before", [0, 8])
def test_thirty_copies_of_a_noisy_picture_count_as_one(before):
    counts = play(film([*busy(before), *busy(1, 20) * 30], volume_ml=1)).counts
    assert frames_of(counts) == {"processed": before + 1, "unusable": 29}
    assert (counts["objects"], counts["volume_ml"]) == (3 * (before + 1), before + 1)


def test_flat_black_on_a_black_ground_is_clear_water():
    black = np.zeros((240, 320), np.uint8)
    lit = cv2.circle(black.copy(), (90, 90), 9, 200, cv2.FILLED)
    counts = play(film([black] * 10 + [lit] + [black] * 10, volume_ml=1)).counts
    assert (frames_of(counts), counts["objects"], counts["volume_ml"]) == ({"processed": 21}, 1, 21)


def test_a_new_ground_is_learned_without_losing_its_frames():
    darker = [water(n, drifting(n, 3), ground=80) for n in range(8, 16)]
    counts = play(film([*busy(8), *darker])).counts
    assert (frames_of(counts), counts["objects"]) == ({"processed": 16}, 48)


@pytest.mark.parametrize(
    ("flags", "share"), [({"region": (0, 0, 320, 180)}, 0.75), ({"mask": ((0, 180, 160, 60),)}, 0.875)]
)
def test_region_and_mask_leave_out_text_and_its_volume(flags, share):
    images = busy(8)
    for n, image in enumerate(images):
        cv2.putText(image, f"{n}{n}", (10 + 12 * n, 220), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
    counts = play(film(images, volume_ml=10), **flags).counts
    assert (counts["objects"], counts["volume_ml"]) == (24, 80 * share)


def test_blurred_objects_are_left_out_only_when_asked():
    soft = cv2.GaussianBlur(cv2.circle(np.zeros((240, 320), np.uint8), (220, 120), 20, 120, cv2.FILLED), (0, 0), 6)
    messages = film([water(0, [(80, 120, 20)]) - soft, *clear(4)], volume_ml=2)
    assert play(messages).counts["objects"] == 2
    played = play(messages, min_focus=0.4)
    assert ([o.x for o in played.objects], played.counts["left_out"]) == ([60], {"out_of_focus": 1})
    assert played.counts["settings"] == {"volume_ml": 2, "min_focus": 0.4, "exposure_ml": 2}


def test_a_picture_made_of_specks_is_rejected():
    ground = [water(n, shape=(2424, 2424)) for n in range(2)]
    specks = ground[0].copy()
    specks[::24, ::24] = 0
    assert frames_of(play(film([*ground, specks])).counts) == {"processed": 2, "rejected": 1}
