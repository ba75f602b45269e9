"""Writes small runs in each instrument's own layout."""

import cv2
import numpy as np
from water import water

# (frame, x, y, radius) of each particle.
PARTICLES = [
    (32, 100, 50, 8),
    (32, 400, 90, 9),
    (35, 700, 300, 10),
    (36, 20, 600, 7),
    (39, 1200, 900, 11),
    (40, 640, 10, 6),
]
FRAMES = 12
FLOWCAM_ML = 1278 * 958 * 1.5**2 * 100 * FRAMES * 0.9 * 1e-12
CONTEXT = f"""[Camera]
AutoTriggerFlag=1
[Fluid]
CalibrationConstant=1.5
FlowCellDepth=100
SampleDilution=1
FluidVolumeImaged_ml=0.0000
[CaptureRegion]
AcceptableLeft=1
AcceptableRight=1278
AcceptableTop=1
AcceptableBottom=958
[CaptureStats]
RawImageTotal={FRAMES}
VolumeCF=0.9
"""
_NAMES = {
    "id": "Particle ID",
    "image_x": "Image X",
    "image_y": "Image Y",
    "image_w": "Image Width",
    "image_h": "Image Height",
    "src_x": "Capture X",
    "src_y": "Capture Y",
    "src_image": "Source Image",
    "cal_const": "Calibration Factor",
    "esd_diameter": "Diameter (ESD)",
    "timestamp": "Timestamp",
    "collage_file": "Image File",
}


def particle(radius):
    return water(radius, [(15, 15, radius)], (30, 32))


def flowcam_list(rows, names=tuple(_NAMES)):
    fields = ["017", f"num-fields|{len(names)}", *(f"{name}|double" for name in names)]
    return "\n".join([*fields, *("|".join(map(str, row)) for row in rows)]) + "\n"


def flowcam_run(folder, export=False, without=()):
    """Three particles on each of two collages."""
    folder.mkdir(parents=True)
    pages, rows = np.zeros((2, 60, 120, 3), np.uint8), []
    for n, (frame, x, y, radius) in enumerate(PARTICLES):
        pages[n // 3, :30, 34 * (n % 3) :][:, :32] = particle(radius)[..., None]
        time = f"2024-04-18T11:11:{frame:02}.250"
        values = n + 1, 34 * (n % 3), 0, 32, 30, x, y, frame, 1.5, 3 * radius + 0.5, time, f"run_{n // 3 + 1:06}.tif"
        rows.append([str(value) for name, value in zip(_NAMES, values, strict=True) if name not in without])
    for n, page in enumerate(pages):
        cv2.imwrite(str(folder / f"run_{n + 1:06}.tif"), page)
    names = [name for name in _NAMES if name not in without]
    if export:
        lines = [",".join(row) for row in [[_NAMES[name] for name in names], *rows]]
        (folder / "run.csv").write_text("\n".join(lines) + "\n")
    else:
        (folder / "run.lst").write_text(flowcam_list(rows, names))
    (folder / "run.ctx").write_text(CONTEXT)
    return folder


def vpr_tow(folder, hours, crops=()):
    """`hours` maps "d123/h09" to (ms of day, pressure) pairs; `crops` are (that key, ms of day)."""
    tow = folder / "CRUISE/rois/vpr7"
    for hour, lines in hours.items():
        (tow / hour).mkdir(parents=True)
        text = "".join(f"ctd{ms:08}:3.1,8.2,{pressure},30.1,695.0,90.0,700.0,40.0,0.0\r\n" for ms, pressure in lines)
        (tow / f"{hour}ctd.dat").write_text(text, newline="")
    for hour, ms in crops:
        cv2.imwrite(str(tow / hour / f"roi.{ms:08}00.tif"), np.dstack([(255 - particle(8)).astype(np.uint16) << 8] * 3))
    return tow


def ifcb_bin(folder, stem="D20240102T030405_IFCB123"):
    """Four triggers: one crop, none, two, one."""
    folder.mkdir(exist_ok=True)
    rows, pixels, place = [], b"", 9 if stem.startswith("IFCB") else 13
    for trigger, radius in [(1, 8), (2, 0), (3, 9), (3, 5), (4, 10)]:
        row = [trigger, 10.0 * trigger, *[0] * (13 if place == 9 else 22)]
        row[place : place + 5] = [500, 400, 32, 30, len(pixels)] if radius else [0] * 5
        row[22:24] = [10.0 * trigger, trigger] * (place == 13)
        pixels += particle(radius).tobytes() if radius else b""
        rows.append(",".join(map(str, row)))
    (folder / f"{stem}.adc").write_text("\n".join(rows) + "\n")
    (folder / f"{stem}.roi").write_bytes(pixels)
    (folder / f"{stem}.hdr").write_text("softwareVersion: Imaging FlowCytobot\nrunTime: 1300.0\ninhibitTime: 100.0\n")
    return folder
