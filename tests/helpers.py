"""Ways to drive streamer that several test files share."""

import csv
import ctypes
import json
import os
import re
import subprocess
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import msgspec
import numpy as np
from rig import STREAMER, frame, message
from water import water

from streamer.base import config, wire
from streamer.base.atomic import scratch_folder
from streamer.classifier import file
from streamer.classifier.model import Model
from streamer.counting.engine import Engine
from streamer.sources.sensors import SensorLog
from streamer.store import process as offline
from streamer.store.folder import ORIGINAL, Folder
from streamer.store.objects import pages
from streamer.store.query import Query
from streamer.store.recall import recall
from streamer.store.selection import Selection
from streamer.store.writer import Store

PROJECT = Path(__file__).parents[1]
START = 1_700_006_400  # 2023-11-15T00:00:00Z


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)[1]


def streamer(*arguments, status=0, **options):
    done = subprocess.run([*STREAMER, *map(str, arguments)], capture_output=True, text=True, timeout=170, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def refusal(*arguments, **options):
    return streamer(*arguments, status=2, **options).stderr


@contextmanager
def protected(folder):
    """Write-protects a folder, as a copy of its databases alone. Gives options for a command that must respect that."""
    for path in [*folder.rglob("*.db-*"), *folder.rglob("*.lock")]:
        assert path.suffix != ".db-wal" or not path.stat().st_size
        path.unlink()
    modes = {path: path.stat().st_mode for path in [folder, *folder.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        # Root would write all the same, unless it gives up CAP_DAC_OVERRIDE.
        yield {"preexec_fn": lambda: ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)} if os.geteuid() == 0 else {}
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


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
    parts: list = field(default_factory=list)

    @property
    def counts(self):
        return self.finals[-1]

    def note(self, output):
        counted = [each for changes in output.changes.values() for each in changes.objects]
        self.objects += [each.organism for each in counted]
        self.pictures += [each.picture for each in counted]
        self.alerts |= {kind for kind, _ in output.conditions}


def parsed(messages):
    return (each if isinstance(each, wire.Message) else wire.parse(each) for each in messages)


def play(messages, model=None, data=None, **flags):
    """Messages, or their parts, through `process` in this process."""
    played = Played()
    played.finals = list(offline.process(parsed(messages), config.load(None, flags), model, data, played.note))
    return played


def live(messages, model=None, data=None, shed=(), settings=None, **flags):
    """As the daemon counts them until it is killed, but shedding those in `shed`. `finals` has each part's last."""
    settings, played, parts = settings or config.load(None, flags), Played(), {}
    with ExitStack() as stack:
        store = stack.enter_context(Store(data or stack.enter_context(scratch_folder()), settings, "OFF"))
        store.begin(settings, model and model.labels)
        folder = stack.enter_context(Folder(store.folder, ORIGINAL))
        engine = Engine(settings, model, SensorLog(settings.sensors), lambda key: recall(folder, key, live=True))
        stack.enter_context(closing(engine))
        # Results are collected at uneven steps, as they are once a second.
        for number, each in enumerate([*parsed(messages), None]):
            if each:
                engine.submit(each, 1.0, each.kind != "end" and each.header.seq in shed)
            if not each or number % 7 in (2, 3):
                engine.drain()
                played.note(output := engine.collect())
                store.write(output.changes.values())
                for key, changes in output.changes.items():
                    for part in changes.totals.add(changes, folder.scheme):
                        parts[key, part.number] = json.loads(msgspec.json.encode(part.counts))
                        played.windows += [body for _, _, body in part.windows]
                        played.parts.append(part)
    played.finals = list(parts.values())
    return played


def stored_objects(data, **choice):
    with Folder(data, choice.get("model")) as folder:
        return [
            dict(zip(page, row, strict=True), part=sample.part.number)
            for sample, page in pages(Selection(folder, Query(**choice)))
            for row in zip(*page.values(), strict=True)
        ]


def bodies(data, by="run", **choice):
    """Each bin's figures, as they would be published."""
    with Folder(data, choice.get("model")) as folder:
        tables = "counts", "sizes", "cells", "texts", "fixes"
        return [
            each.figures.body(each.row)
            | {"run": each.run.name, "part": each.part.number, "sensors": each.sensors}
            | each._asdict()
            | {"figures": None}
            for each in Selection(folder, Query(**choice)).each_bin(by, tables=tables)
        ]


def variant(model, **card):
    """The same network under another hash."""
    members = {name: data for name, data in model.file.members.items() if name != file.CARD}
    return Model(file.ModelFile(file.pack(msgspec.structs.replace(model.card, **card), members, {}), "m"))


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
