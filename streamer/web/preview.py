"""The latest exposure with its boxes, for setting focus and threshold."""

import base64

import cv2

from streamer.base.records import Json
from streamer.counting.job import Preview

_MOST_BOXES = 500
_MOST_SIDE = 2048


def describe(preview: Preview) -> Json:
    """Boxes are in the pixels of the region that is analysed. `left_out` names the rule that rejected one."""
    job, image, (left, top) = preview.job, preview.image, preview.origin
    header = job.header
    boxes: list[Json] = [box._asdict() | {"left_out": rule} for rule, box in preview.passed_over]
    for candidate, seen in zip(job.candidates, job.descriptions, strict=False):
        if candidate.field == preview.field:
            x, y = (candidate.x or 0) - left, (candidate.y or 0) - top
            box = {"x": x, "y": y, "width": candidate.width, "height": candidate.height, "left_out": seen.left_out}
            boxes.append(box | {"counted_as": seen.verdict.counted_as, "focus": round(seen.focus, 2)})
    height, width = image.shape
    if (shrink := _MOST_SIDE / max(width, height)) < 1:
        size = max(1, round(width * shrink)), max(1, round(height * shrink))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    picture = base64.b64encode(cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 90))[1].tobytes()).decode()
    return {
        "source": header.source,
        "run": header.run,
        "frame": header.seq,
        "field": preview.field,
        "time": header.time,
        "width": width,
        "height": height,
        "um_per_px": job.pixel_size and job.pixel_size.x,
        "threshold": preview.threshold,
        "min_focus": header.min_focus,
        "min_size_um": header.min_size_um,
        "boxes": boxes[:_MOST_BOXES],
        "picture": f"data:image/jpeg;base64,{picture}",
    }
