"""Coverage-guided fuzzing of streamer's own parsers. It needs `pip install atheris`.

usage: fuzz.py feed|flowcam|vpr|ifcb|sensors|config [libFuzzer options, such as -max_total_time=300]

Input may be refused with a message. Anything else that is raised, a hang or a wrong frame sum is a finding.
"""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import atheris

import streamer  # noqa: F401  (it must load before OpenCV does)

with atheris.instrument_imports(include=["streamer"]):
    from streamer.base import config, wire
    from streamer.base.errors import InputError
    from streamer.sources.base import Options
    from streamer.sources.find import open_sources
    from streamer.sources.sensors import lines
    from streamer.store import process as offline

import instruments
from rig import frame, message
from water import crop, water

PART = b"\n--\n"
Target = tuple[Callable[[bytes], None], list[bytes]]


def count(messages: Iterable[wire.Message]) -> None:
    """Every frame that went in must come out under one outcome."""
    taken = list(islice(messages, 2000))
    for each in taken:
        assert wire.parse(wire.encode(each)).header.seq == each.header.seq
    finals = {(c["source"], c["run"]): c for c in offline.process(taken, config.Settings(bin_m=5), None)}
    sent = sum(each.header.frames for each in taken if each.kind in ("frame", "rois"))
    assert sum(sum(c["frames"].values()) - c["frames"]["lost"] for c in finals.values()) == sent
    for counts in finals.values():
        assert min(counts["frames"].values()) >= 0
        wire.publication("counts", counts)


def feed(folder: Path) -> Target:
    def run(data: bytes) -> None:
        messages = []
        for text in data.split(PART + PART):
            with suppress(wire.UnreadableError):
                messages.append(wire.parse(text.split(PART)))
        with suppress(InputError):
            count(messages)

    about = {"volume_ml": 1.5, "um_per_px": [1, 2], "depth_m": 3, "lat": 1, "lon": 2, "sensors": {"pressure_dbar": 3}}
    picture = water(0, [(12, 12, 4)], (24, 24))
    frames = [frame(picture, 0, interlace="top-first", mask=[[1, 1, 2, 2]], **about), frame(picture, 2, first=0)]
    crops = [message("rois", 0, crop(3), boot="a", frames=2, rois=[{"x": 1, "y": 2, "frame": 1}], **about)]
    ends = [message("end", 3, total_volume_ml=2)]
    return run, [(PART + PART).join(map(PART.join, some)) for some in (frames + ends, crops + ends)]


def files(make: Callable[[Path], Path], patterns: list[str], folder: Path) -> Target:
    """The input is a run's text files, one after another."""
    source = make(folder)
    paths = [next(folder.rglob(pattern)) for pattern in patterns]

    def run(data: bytes) -> None:
        for path, text in zip(paths, data.split(PART), strict=False):
            path.write_bytes(text)
        with suppress(InputError):
            count(each for found in open_sources(str(source), Options()) for each in found.read())

    return run, [PART.join(path.read_bytes() for path in paths)]


def sensors(folder: Path) -> Target:
    def run(data: bytes) -> None:
        for parse in (lines.Nmea(), partial(lines.thermosalinograph, columns=["a", "b"])):
            for line in data.decode(errors="replace").splitlines():
                with suppress(lines.BadLineError):
                    reading = parse(lines.unstamp(line)[1])
                    assert reading is None or abs(reading.values.get("lat", 0)) <= 90

    stamp, place = b"gps 2024-01-02T03:04:05.1Z ", b"4415.0,N,06330.0,W"
    sentences = [b"$GPZDA,030405,02,01,2024,00,00", b"$GPGGA,030405,%s,1,08,0.9,5,M,,M,," % place, b"$GPGLL," + place]
    return run, [b"\n".join([*sentences, stamp + b"$GPRMC,030405,A,%s,9,22,020124,," % place, stamp + b"1.5, 2.5"])]


def settings(folder: Path) -> Target:
    def run(data: bytes) -> None:
        (folder / "fuzz.toml").write_bytes(data)
        with suppress(InputError):
            config.load(folder / "fuzz.toml", {})

    return run, [path.read_bytes() for path in Path(__file__).parents[1].glob("deploy/examples/*.toml")]


TARGETS: dict[str, Callable[[Path], Target]] = {
    "feed": feed,
    "flowcam": partial(files, lambda folder: instruments.flowcam_run(folder / "run"), ["*.lst", "*.ctx"]),
    "vpr": partial(files, lambda f: instruments.vpr_tow(f, {"d1/h00": [(5, 1), (9, 7)]}, [("d1/h00", 5)]), ["*.dat"]),
    "ifcb": partial(files, instruments.ifcb_bin, ["*.adc", "*.hdr"]),
    "sensors": sensors,
    "config": settings,
}

if __name__ == "__main__":
    if sys.argv[1:2] == [] or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    logging.disable()
    scratch = Path(tempfile.mkdtemp(prefix="streamer-fuzz-"))
    (scratch / "corpus").mkdir()
    target, seeds = TARGETS[sys.argv[1]](scratch)
    for number, seed in enumerate(seeds):
        (scratch / "corpus" / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(scratch / "corpus"), "-timeout=10", *sys.argv[2:]], target)
    atheris.Fuzz()
