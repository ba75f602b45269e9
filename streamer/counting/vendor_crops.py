"""Takes in the crops that an instrument has already cut."""

from collections.abc import Sequence

from streamer.base.errors import InputError
from streamer.base.records import Box, Buffer
from streamer.base.wire import MAX_PIXELS, Roi
from streamer.counting.job import Candidate, Job
from streamer.imaging.decode import crop_pixels, square_pixels
from streamer.imaging.stuck import StuckSpots

_NO_PLACE = Roi()


class VendorCrops:
    def __init__(self) -> None:
        # The vendor's threshold may catch a stuck cell only now and then.
        self._spots = StuckSpots(memory=20)

    def read(self, job: Job, files: Sequence[Buffer]) -> None:
        header, pixels, job.exposures = job.header, 0, job.header.frames
        if header.region or header.mask:
            header.notes += ("region and mask apply to frames, and were not used on the instrument's own crops",)
        if header.volume_ml:
            job.exposure_ml, job.volume_ml = header.volume_ml, header.frames * header.volume_ml
        for file, roi in zip(files, header.rois or [_NO_PLACE] * len(files), strict=True):
            frame = header.seq if roi.frame is None else roi.frame
            crop, width, height, suspect = None, None, None, False
            if len(file):
                crop = crop_pixels(file, header.bits)
                if (pixels := pixels + crop.size) > MAX_PIXELS:
                    raise InputError("more than 16 megapixels in one message")
                height, width = crop.shape
                crop = square_pixels(crop, job.pixel_size)
                # A triggered camera shows every cell at about the same spot.
                if roi.x is not None and roi.y is not None and not header.triggered:
                    suspect = self._spots.see(Box(roi.x, roi.y, width, height), frame) > 0
            if suspect and header.drop_suspects:
                job.left_out.append("stuck")
            else:
                job.candidates.append(Candidate(crop, frame, 0, roi.x, roi.y, width, height, roi.esd_um, suspect, file))
