import json
import random

import cv2
import numpy as np
import pytest
from helpers import film, frames_of, play
from hostile import bad_messages, giants
from hypothesis import given
from hypothesis import strategies as st
from rig import frame, message
from water import crop, drifting, water

from streamer.base import wire

PICTURES = [water(n, drifting(n, 3)) for n in range(6)]
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["x", "frame", "esd_um"]), inner),
    max_leaves=5,
)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ([b"frame", b"", b"x"], "the header is empty"),
        ([b"frame", b'{"source": ', b"x"], "not valid JSON"),
        ([b"frame", b"{}", b"x"], "has no source, run, seq"),
        ([b"frame", b"[1]", b"x"], "not a JSON object"),
        ([b"frames", b"{}"], "not frame, rois or end"),
        ([b"end", b'{"source": "a", "run": "\\ud800", "seq": 1}'], "run is not valid"),
        ([b"end", b'{"source": "a", "run": "b", "seq": -1}'], "seq is not valid"),
    ],
)
def test_unreadable_messages_name_their_reason(parts, reason):
    with pytest.raises(wire.UnreadableError, match=reason):
        wire.parse(parts)


@given(
    st.dictionaries(
        st.sampled_from(sorted(set(wire.Header.__struct_fields__) - {"frames", "first"})), json_values, max_size=3
    ),
    st.booleans(),
)
def test_any_header_is_unreadable_or_accounts_for_its_frame(fields, as_crops):
    parts = message("rois", 0, crop()) if as_crops else frame(PICTURES[0], 0)
    parts[1] = json.dumps(json.loads(parts[1]) | fields | {"min_size_um": None}).encode()
    try:
        parsed = wire.parse(parts)
    except wire.UnreadableError:
        return
    counts = play([parsed]).counts
    assert sum(counts["frames"].values()) == 1
    assert json.loads(wire.publication("counts", counts)[1])["frames"] == counts["frames"]


def test_generated_bad_messages_and_giants_are_all_refused():
    parsed, unreadable = [], 0
    for parts in [*bad_messages(random.Random(1), 2000), *giants()]:
        try:
            parsed.append(wire.parse(parts))
        except wire.UnreadableError:
            unreadable += 1
    finals = play(parsed).finals
    assert unreadable + sum(counts["frames"]["rejected"] for counts in finals) == 2007
    assert [counts["frames"]["processed"] for counts in finals] == [0, 0]


def encoded(suffix, encoding, convert=lambda image: image, **fields):
    files = [
        cv2.imencode(suffix, convert(image), [cv2.IMWRITE_JPEG_QUALITY, 100] * (suffix == ".jpg"))[1]
        for image in PICTURES
    ]
    return [message("frame", seq, file.tobytes(), encoding=encoding, **fields) for seq, file in enumerate(files)]


def ten_bits(image):
    return image.astype("<u2") << 2


def rgb(image):
    return np.dstack([image] * 3)


@pytest.mark.parametrize(
    "messages",
    [
        film([rgb(image) for image in PICTURES], channels=3),
        film([ten_bits(image) for image in PICTURES], bits=10),
        film([ten_bits(image) for image in PICTURES]),
        film([image.astype("<u2") * 257 for image in PICTURES]),
        film([rgb(ten_bits(image)) << 6 for image in PICTURES], channels=3),
        encoded(".png", "png"),
        encoded(".png", "png", rgb, channels=3),
        encoded(".tiff", "tiff", ten_bits, bits=10),
    ],
)
def test_every_lossless_form_gives_the_same_objects(messages):
    plain, other = play(film(PICTURES)), play(messages)
    assert len(plain.objects) == 18
    assert other.objects == plain.objects
    assert all(np.array_equal(a, b) for a, b in zip(other.pictures, plain.pictures, strict=True))


def test_jpeg_frames_give_the_same_boxes():
    assert [o[3:10] for o in play(encoded(".jpg", "jpeg")).objects] == [o[3:10] for o in play(film(PICTURES)).objects]


def test_rois_stand_for_several_frames_and_may_lack_pictures():
    places = [{"x": 3.0, "y": 4.4, "frame": 2, "esd_um": 12.5}, {"x": 90, "y": 9, "frame": 4, "esd_um": float("nan")}]
    played = play(
        [message("rois", 0, crop(), b"", frames=5, rois=places, volume_ml=2), message("rois", 5, volume_ml=2)]
    )
    assert frames_of(played.counts) == {"processed": 6}
    assert (played.counts["volume_ml"], played.counts["objects"], played.counts["with_picture"]) == (12, 2, 1)
    assert [(o.frame, o.x, o.y, o.width, o.esd_um) for o in played.objects] == [
        (2, 3, 4, 29, 12.5),
        (4, 90, 9, None, None),
    ]


def test_rois_that_overlap_earlier_frames_add_only_their_new_part():
    def crops(seq, *frames):
        return message(
            "rois", seq, *[crop()] * len(frames), frames=4, boot="a", volume_ml=1, rois=[{"frame": f} for f in frames]
        )

    counts = play([crops(0, 1, 3), crops(2, 3, 5)]).counts
    assert (frames_of(counts), counts["objects"], counts["volume_ml"]) == ({"processed": 6, "repeated": 2}, 3, 6)
