"""Ways to drive streamer that several test files share."""

import csv
import json
import subprocess
from dataclasses import dataclass, field

import cv2
import numpy as np
from rig import STREAMER, frame, message
from water import water

from streamer.base import config, wire
from streamer.counting.messages import Messages
from streamer.store import process as offline


def streamer(*arguments, status=0, cwd=None):
    done = subprocess.run([*STREAMER, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=170)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def refusal(*arguments):
    return streamer(*arguments, status=2).stderr


def process(*arguments):
    return [json.loads(line) for line in streamer("process", "--json", *arguments).stdout.splitlines()]


def read_csv(text):
    return list(csv.DictReader(text.splitlines()))


def frames_of(counts):
    return {outcome: count for outcome, count in counts["frames"].items() if count}


def counts_of(counts):
    return {name: row["count"] for name, row in counts["classes"].items() if row["count"]}


@dataclass
class Played:
    finals: list = field(default_factory=list)
    objects: list = field(default_factory=list)
    pictures: list = field(default_factory=list)
    windows: list = field(default_factory=list)
    alerts: set = field(default_factory=set)

    @property
    def counts(self):
        return self.finals[-1]


def play(messages, model=None, data=None, **flags):
    """Messages, or their parts, through the pipeline in this process."""
    played, builder = Played(), Messages(model and model.labels, {}, lambda _: None)

    def note(output):
        played.objects += [sighted.organism for sighted in output.batch.objects]
        played.pictures += [sighted.picture for sighted in output.batch.objects]
        played.windows += [builder.window(output.batch.states[w.run], w) for w in output.batch.windows]
        played.alerts |= {kind for kind, _ in output.conditions}

    parsed = (each if isinstance(each, wire.Message) else wire.parse(each) for each in messages)
    played.finals = list(offline.process(parsed, config.load(None, flags), model, data, note))
    return played


def film(images, **fields):
    return [*(frame(image, seq, **fields) for seq, image in enumerate(images)), message("end", len(images))]


def weave(top, bottom):
    woven = top.copy()
    woven[1::2] = bottom[1::2]
    return woven


def shape_crop(kind, rng):
    image, size = np.full((90, 90), 190, np.uint8), int(rng.integers(16, 28))
    if kind == "ring":
        cv2.circle(image, (45, 45), size, 60, 4)
    elif kind == "rod":
        cv2.ellipse(image, (45, 45), (size + 8, 5), rng.uniform(0, 180), 0, 360, 60, cv2.FILLED)
    else:
        for turn in (0, 90):
            cv2.ellipse(image, (45, 45), (size, 3), size * 7 + turn, 0, 360, 60, cv2.FILLED)
    return cv2.addWeighted(cv2.GaussianBlur(image, (3, 3), 0), 1, water(rng.integers(10**9), shape=(90, 90)), 1, -190)


def write_shapes(folder, each, seed):
    rng = np.random.default_rng(seed)
    for kind in ("cross", "ring", "rod"):
        (folder / kind).mkdir(parents=True)
        for number in range(each):
            cv2.imwrite(str(folder / kind / f"{number}.png"), shape_crop(kind, rng))
    return folder
