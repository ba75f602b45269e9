from contextlib import closing

import cv2
import numpy as np
import psutil
import pytest
from water import crop, water

from streamer.base.config import Settings
from streamer.base.errors import InputError
from streamer.base.wire import Header, Message
from streamer.counting.describe import CROPS_AT_ONCE, Task, describe
from streamer.counting.describer import Describer
from streamer.counting.engine import Engine
from streamer.counting.prefetch import prefetch
from streamer.imaging.decode import Encoded, crop_pixels, encode, frame_pixels
from streamer.sources.sensors import SensorLog


def test_results_keep_their_order_when_this_process_takes_over_from_a_busy_helper():
    # The first batch holds the helper up, so that its queue fills.
    batches = [[Task(water(0, [(900, 900, 800)], (2000, 2000)))] * 4]
    batches += [[Task(water(n, [(40, 40, 4 + n)], (80, 80)))] for n in range(30)]
    results = []
    with closing(Describer(None, workers=2, eager=True)) as describer:
        for tasks in batches:
            describer.submit(tasks, results.append)
        describer.collect(wait=True)
        assert not describer.backed_up
    assert results == [describe(tasks, None) for tasks in batches]


def test_messages_do_not_pile_up_behind_a_few_crops():
    settings = Settings()
    with closing(Engine(settings, None, SensorLog(settings.sensors), lambda key: None)) as engine:
        engine._describer.batch_size = 100
        for seq in range(1001):
            assert not engine.output.outcomes["processed"]
            engine.submit(Message("rois", Header(source="a", run="b", seq=seq, time=0), [crop()] * (seq == 0)), 0)
        assert engine.output.outcomes["processed"] == 1001


def test_a_helper_starts_only_once_there_is_work_for_it():
    tasks, results = [Task(water(0, [(900, 900, 800)], (2000, 2000)))], []
    others = set(psutil.Process().children())
    with closing(Describer(None, workers=3, eager=False)) as describer:
        describer.submit([Task(water(0))], lambda descriptions: None)
        assert set(psutil.Process().children()) == others
        while not (helpers := set(psutil.Process().children()) - others):
            describer.submit(tasks, results.append)
        describer.collect(wait=True)
        assert len(helpers) == 1
    assert results == [describe(tasks, None)] * len(results)
    assert set(psutil.Process().children()) == others


def test_decoding_ahead_keeps_the_order_the_pixels_and_the_frames_before_an_error():
    pictures = [water(n, shape=(20, 30 + n)).astype(np.uint16 if n % 2 else np.uint8) for n in range(40)]
    files = [encode(picture) for picture in pictures]
    files[7] = files[7][:50]

    def recording():
        for seq, file in enumerate(files):
            header = Header(source="a", run="b", seq=seq, encoding="png", recording=True)
            yield Message("rois" if seq == 20 else "frame", header, [file])
        raise InputError("the next file is bad")

    seen = []
    with pytest.raises(InputError, match="the next file is bad"):
        seen.extend(prefetch(recording(), workers=2))
    assert [message.header.seq for message in seen] == list(range(40))
    assert {n: m.parts for n, m in enumerate(seen) if m.header.encoding != "raw"} == {7: [files[7]], 20: [files[20]]}
    for seq in set(range(40)) - {7}:
        pixels = frame_pixels(seen[seq].header, seen[seq].parts[0])
        assert (pixels.dtype, pixels.tolist()) == (pictures[seq].dtype, pictures[seq].tolist())


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_file_that_kept_its_pixels_reads_like_its_bytes(dtype):
    page = cv2.merge([water(n).astype(dtype) for n in range(3)])
    file = Encoded.of(page[10:50, 20:90])
    assert crop_pixels(file).tolist() == crop_pixels(bytes(file)).tolist()


@pytest.mark.parametrize(("crop_s", "size"), [(0.7, 1), (0.04, 7), (1e-6, CROPS_AT_ONCE)])
def test_a_slow_classifier_gets_small_batches_so_that_frames_do_not_wait_behind_one(monkeypatch, crop_s, size):
    monkeypatch.setattr("streamer.counting.describer._timed", lambda tasks, model: (tasks, crop_s * len(tasks)))
    with closing(Describer(None, workers=1, eager=True)) as describer:
        sizes = []
        for _ in range(3):
            describer.submit([None] * describer.batch_size, lambda batch: sizes.append(len(batch)))
            describer.collect(wait=True)
    assert sizes == [1, size, size]
