"""Joins a job's candidates with their descriptions into rows of the object table."""

import math
from collections.abc import Iterator

from streamer.base.records import NO_VERDICT, Organism, Verdict
from streamer.counting.describe import Task
from streamer.counting.job import Candidate, Job


def tasks_for(job: Job) -> list[Task]:
    header, scale = job.header, job.pixel_size.side if job.pixel_size else None
    least_area = math.pi / 4 * (header.min_size_um / scale) ** 2 if header.min_size_um and scale else 0.0
    return [
        Task(c.crop, 0.0 if c.esd_um else least_area, header.min_focus or 0.0, not job.wrong_scale)
        for c in job.candidates
        if c.crop is not None
    ]


def organisms_of(job: Job) -> Iterator[tuple[Organism, Verdict, Candidate]]:
    """The objects that count, adding the others to `job.left_out`."""
    header, scale, descriptions = job.header, job.pixel_size.side if job.pixel_size else None, iter(job.descriptions)
    for candidate in job.candidates:
        esd, length, width, area, biovolume, focus, verdict = candidate.esd_um, None, None, None, None, None, NO_VERDICT
        rule = "too_small" if esd and esd < (header.min_size_um or 0) else None
        if candidate.crop is not None:
            seen = next(descriptions)
            rule, focus, verdict = rule or seen.left_out, round(seen.focus, 3), seen.verdict
            if scale and seen.area:
                area, length = seen.area * scale**2, seen.length * scale
                esd = esd or round(2 * math.sqrt(area / math.pi), 4)
                # A spheroid with the organism's length and projected area.
                biovolume = round(8 * area**2 / (3 * math.pi * length), 4)
                area, length, width = round(area, 4), round(length, 4), round(seen.width * scale, 4)
        if rule:
            job.left_out.append(rule)
            continue
        when = header.source, header.run, header.boot, candidate.frame, candidate.field, header.time or 0.0
        box, sizes = (
            (candidate.x, candidate.y, candidate.width, candidate.height),
            (esd, length, width, area, biovolume),
        )
        where = header.depth_m, header.lat, header.lon
        organism = Organism(*when, *box, *sizes, focus, candidate.suspect, *where, *verdict[:3])
        yield organism, verdict, candidate
