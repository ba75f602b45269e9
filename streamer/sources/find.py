"""Recognises what a SOURCE is from its content."""

import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from streamer.base.errors import InputError
from streamer.imaging.decode import crop_pixels
from streamer.sources.base import IMAGE_SUFFIXES, Options, Source, listing
from streamer.sources.flowcam.particles import is_export
from streamer.sources.flowcam.run import FlowCamRun, find_tables
from streamer.sources.ifcb import IfcbBin
from streamer.sources.images import Images
from streamer.sources.imagezmq import ImageZmq
from streamer.sources.pictures import Pictures
from streamer.sources.video import CaptureDevice, VideoFile, is_video
from streamer.sources.vpr import DAY_FOLDER, HOUR, VprTow

_DEEPEST = 8
_RUN_FILES = frozenset({".lst", ".ctx", ".adc", ".roi", ".dat", ".cla", ".edg"})
_VIDEOS = frozenset({".avi", ".mp4", ".mkv", ".mov", ".mpg", ".mpeg", ".ts", ".dv", ".m2v", ".mxf", ".wmv"})

# What tells a run from every other, and how to open it.
Found = tuple[Path, Callable[[Options], Source]]


def open_sources(text: str, options: Options) -> list[Source]:
    """Every run that a SOURCE holds."""
    scheme, _, address = text.partition(":")
    if scheme in ("imagezmq", "imagezmq-sub"):
        return [ImageZmq(address, scheme == "imagezmq-sub", options)]
    if scheme == "camera" or text.startswith("/dev/video"):
        return [CaptureDevice(address or text, options)]
    path = Path(text)
    if not path.exists():
        raise InputError(f"There is no file or folder {text}.")
    if sources := [make(options) for _, make in find_runs(path)]:
        return sources
    raise InputError(f"{text} is not a FlowCam run, a VPR tow, an IFCB bin, a video, or a folder or zip of images.")


def find_runs(path: Path, following: bool = False) -> list[Found]:
    if path.is_file():
        return _in_file(path)
    runs = list(_instrument_runs(path, _DEEPEST))
    if runs:
        return runs
    names = Pictures(path).names(IMAGE_SUFFIXES | _RUN_FILES | _VIDEOS)
    firsts = [name for name in names if name.lower().endswith("_000001.tif")]
    if stray := [n for n in names if _is_vendors(Path(n))] or [n for n in firsts if _is_collage(path / n)]:
        if following:
            return []
        raise InputError(f"{path} holds {stray[0]}, part of an instrument's run, but not that run's list of particles.")
    images = [name for name in names if Path(name).suffix.lower() in IMAGE_SUFFIXES]
    if following:
        # Each folder that the camera fills is a run.
        folders = dict.fromkeys(path / Path(name).parts[0] if "/" in name else path for name in images)
        return [(folder, partial(Images, folder)) for folder in ([path] if path in folders else folders)]
    videos = [path / name for name in names if Path(name).suffix.lower() in _VIDEOS]
    return [(path, partial(Images, path))] if images else [(video, partial(VideoFile, video)) for video in videos]


def _is_vendors(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith((".ctx", ".cla", ".edg", ".roi", "_bin.tif")) or name.startswith("cal_image_")


def _is_collage(path: Path) -> bool:
    """Bright crops packed from the top left of a black page. It must not pass for a frame while its list is to come."""
    try:
        page = crop_pixels(path.read_bytes())
    except InputError:
        return False
    return bool(page[:4, :4].min() > 40 and (page[-1] == 0).mean() > 0.5)


def _in_file(path: Path) -> list[Found]:
    suffix = path.suffix.lower()
    if suffix == ".lst" or (suffix in (".csv", ".tsv", ".txt") and is_export(path)):
        return [(path, partial(FlowCamRun, path))]
    if suffix in (".adc", ".roi", ".hdr", ".ctx"):
        return [(key, make) for key, make in _instrument_runs(path.parent, 0) if key.stem.lower() == path.stem.lower()]
    if HOUR.match(path.name):
        return list(_instrument_runs(path, 0))
    if zipfile.is_zipfile(path) or suffix == ".zip":
        names = Pictures(path).names(IMAGE_SUFFIXES | _RUN_FILES)
        if any(name.lower().endswith((".lst", ".adc", "ctd.dat")) for name in names):
            raise InputError(f"{path} holds an instrument's run. Unpack it, and give the folder.")
        return [(path, partial(Images, path))] if names else []
    if suffix in IMAGE_SUFFIXES:
        raise InputError(f"{path} is one picture. Give its folder, or use `streamer classify` for single crops.")
    return [(path, partial(VideoFile, path))] if is_video(path) else []


def _instrument_runs(folder: Path, depth: int) -> Iterator[Found]:
    real = folder.resolve()
    if HOUR.match(real.name) and DAY_FOLDER.match(real.parent.name):
        yield folder, partial(VprTow, real.parent.parent, only=(real.parent.name, real.name[:3]))
        return
    entries = listing(folder) if folder.is_dir() else []
    if DAY_FOLDER.match(real.name) and any(HOUR.match(entry.name) for entry in entries):
        yield folder, partial(VprTow, real.parent, only=(real.name,))
        return
    files, folders = [p for p in entries if p.is_file()], [p for p in entries if p.is_dir()]
    if any(DAY_FOLDER.match(day.name) and any(HOUR.match(e.name) for e in listing(day)) for day in folders):
        yield folder, partial(VprTow, real)
        return
    yield from ((table, partial(FlowCamRun, table)) for table in find_tables(files))
    yield from ((adc, partial(IfcbBin, adc)) for adc in files if adc.suffix.lower() == ".adc")
    for child in folders if depth else ():
        yield from _instrument_runs(child, depth - 1)
