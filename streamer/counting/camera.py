"""Finds the objects in one run's frames. It alone advances that run's background."""

from typing import Any, NamedTuple

from streamer.base.errors import InputError
from streamer.base.records import Box, Buffer, Image
from streamer.counting.job import Candidate, Job, Preview
from streamer.imaging import decode, deinterlace
from streamer.imaging.background import Background, Fit, is_frozen
from streamer.imaging.decode import square_pixels
from streamer.imaging.detect import Blob, BlobDetector, territory_pixels
from streamer.imaging.stuck import StuckSpots

# Exposures that a new background is learned from. Their frames wait for it, so none goes uncounted.
LEARN_FROM = 5
_ABSORB_AFTER = 8
_PREVIEW_FRAMES = 30


class _Frame(NamedTuple):
    job: Job
    exposures: dict[int | None, Image]  # by parity, in time order
    raw: Image


class Camera:
    def __init__(self) -> None:
        self._view: tuple[Any, ...] = ()
        self._bits = 8
        self._origin = (0, 0)
        self._share = 1.0
        self._detector = BlobDetector((1, 1))
        self._backgrounds: dict[int | None, Background] = {}
        self._previous: dict[str, Image] = {}
        self._held: list[_Frame] = []
        self._spots = StuckSpots(memory=2)
        self._exposures = 0
        self._preview: Preview | None = None
        self._earlier_preview: Preview | None = None

    @property
    def bytes(self) -> int:
        """The memory that it holds, near enough."""
        images = 1 + len(self._backgrounds) + len(self._previous) + sum(1 + len(f.exposures) for f in self._held)
        return images * max((image.size for image in self._previous.values()), default=0)

    @property
    def holding(self) -> bool:
        return bool(self._held)

    @property
    def learning(self) -> bool:
        return any(parity not in self._backgrounds for frame in self._held for parity in frame.exposures)

    def finished_preview(self) -> Preview | None:
        """The latest. While its crops are still with a helper, the one that was the latest when last asked for."""
        earlier, self._earlier_preview = self._earlier_preview, self._preview
        return next((preview for preview in (self._preview, earlier) if preview and preview.job.done), None)

    def read(self, job: Job, payload: Buffer) -> list[Job]:
        """Take a frame, and return the jobs that are now decided: none, this one, or earlier ones too."""
        header = job.header
        interlace = header.interlace or "none"
        pixels = decode.frame_pixels(header, payload)
        if len(pixels) < deinterlace.exposures_per_frame(interlace):
            raise InputError("a frame of two fields needs two rows")
        self._bits = header.bits or max(self._bits, decode.bits_used(pixels))
        raw = decode.eight_bit(pixels, self._bits)
        exposures = dict(deinterlace.split(raw, interlace))
        height, width = next(iter(exposures.values())).shape
        x, y, w, h = header.region or (0, 0, width, height)
        if x + w > width or y + h > height:
            raise InputError(f"the region reaches outside the picture, which is {width} by {height} pixels")

        decided = []
        if (view := (height, width, header.region, header.mask, pixels.dtype, self._bits)) != self._view:
            detector = BlobDetector((h, w), [(mx - x, my - y, mw, mh) for mx, my, mw, mh in header.mask or ()])
            if not detector.visible_share:
                raise InputError("the mask covers the whole picture")
            decided = self.flush()
            self._view, self._origin, self._detector = view, (x, y), detector
            self._share = detector.visible_share * w * h / (width * height)
            self._backgrounds, self._previous = {}, {}

        previous, self._previous[interlace] = self._previous.get(interlace), raw
        if previous is not None and previous.shape == raw.shape and is_frozen(raw, previous):
            return [*decided, _unusable(job, "the picture is frozen")]
        frame = _Frame(job, {parity: image[y : y + h, x : x + w] for parity, image in exposures.items()}, raw)
        return decided + self._place(frame)

    def flush(self) -> list[Job]:
        """Decide the frames that are waiting, with whatever they show of the ground."""
        if self.learning:
            return self._learn()
        return self._give_up(self._held)

    def _place(self, frame: _Frame) -> list[Job]:
        matched = self._match(frame)
        fits = {fit for fit, _ in matched.values()}
        if "changed" in fits:
            self._held.append(frame)
            enough = sum(held.exposures.keys() == frame.exposures.keys() for held in self._held) >= LEARN_FROM
            both_fields = len(frame.exposures) == 2 or None in frame.exposures or len(self._held) >= 2 * LEARN_FROM
            return self._learn() if enough and both_fields else []
        # The old ground is back, so what lay between was a glitch.
        glitches = [f for f in self._held if "fits" in fits and f.exposures.keys() <= frame.exposures.keys()]
        return [*self._give_up(glitches), self._analyse(frame, matched)]

    def _give_up(self, frames: list[_Frame]) -> list[Job]:
        self._held = [held for held in self._held if not any(held is frame for frame in frames)]
        return [_unusable(frame.job, "the picture does not show the usual ground") for frame in frames]

    def _learn(self) -> list[Job]:
        frames, self._held = self._held, []
        for parity in {parity for frame in frames for parity in frame.exposures}:
            self._backgrounds[parity] = Background([f.exposures[parity] for f in frames if parity in f.exposures])
        return [self._analyse(frame, self._match(frame)) for frame in frames]

    def _match(self, frame: _Frame) -> dict[int | None, tuple[Fit, Image]]:
        return {
            parity: self._backgrounds[parity].match(image) if parity in self._backgrounds else ("changed", image)
            for parity, image in frame.exposures.items()
        }

    def _analyse(self, frame: _Frame, matched: dict[int | None, tuple[Fit, Image]]) -> Job:
        job, usable = frame.job, 0
        for field, (parity, (fit, image)) in enumerate(matched.items()):
            if fit == "fits":
                usable += 1
                try:
                    self._search(job, field, image, self._backgrounds[parity])
                except InputError as error:
                    job.reject(str(error))
                    return job
        if not usable:
            return _unusable(job, "the picture shows no water: a missed flash or no signal")
        if usable < len(matched):
            job.header.problems += ("one field shows no water, and adds no volume",)
        job.exposures = usable * self._share
        if job.header.volume_ml:
            job.exposure_ml = job.header.volume_ml * self._share
            job.volume_ml = usable * job.exposure_ml
        if job.candidates and (None in matched or len(matched) == 2):
            first = job.candidates[0]
            x, y, width, height = (value or 0 for value in (first.x, first.y, first.width, first.height))
            job.woven = deinterlace.looks_woven(frame.raw[y : y + height, x : x + width])
        return job

    def _search(self, job: Job, field: int, image: Image, background: Background) -> None:
        header = job.header
        threshold, passed_over = header.threshold or background.threshold, list[tuple[str, Box]]()
        blobs = self._detector.find(image, background.image, threshold)
        self._exposures += 1
        present: list[tuple[Blob, int]] = []
        for blob in blobs:
            if blob.in_ground > 2 / 3:
                background.absorb(image, blob.window, territory_pixels(blob))
            elif blob.in_ground < 1 / 3:
                present.append((blob, self._spots.see(blob.box, self._exposures)))
        # Several objects in both fields are still water, not new dirt, and each field has its own volume.
        stuck_after = 2 if field and sum(repeats == 1 for _, repeats in present) > 1 else 1
        for blob, repeats in present:
            if repeats >= _ABSORB_AFTER:
                background.absorb(image, blob.window, territory_pixels(blob))
            if rule := "stuck" if repeats >= stuck_after else "edge" if blob.cut else None:
                job.left_out.append(rule)
                passed_over.append((rule, blob.box))
            else:
                x, y, width, height = blob.box
                crop = square_pixels(blob.crop, job.pixel_size)
                job.candidates.append(
                    Candidate(crop, header.seq, field, x + self._origin[0], y + self._origin[1], width, height)
                )
        background.follow(image, [blob.window for blob in blobs])
        # In sparse water, a picture with something in it says more than the very latest.
        if present or not self._preview or abs(header.seq - self._preview.job.header.seq) > _PREVIEW_FRAMES:
            self._preview = Preview(job, field, image, self._origin, threshold, passed_over)


def _unusable(job: Job, reason: str) -> Job:
    job.outcome = "unusable"
    job.header.problems += (reason,)
    return job
