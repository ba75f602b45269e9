"""Decodes a recording's frames on other cores. For a folder of PNG files, that is most of the work."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from streamer.base.errors import InputError
from streamer.base.wire import Message
from streamer.base.workers import finished, in_order
from streamer.imaging.decode import frame_pixels

# More threads would outrun the one that finds the objects.
_MOST_THREADS = 4
_FRAMES_AHEAD = 16
_PIXELS_AHEAD = 2**25


def prefetch(messages: Iterable[Message], workers: int) -> Iterator[Message]:
    """The same messages in the same order, with recorded image files turned into raw pixels."""
    ahead = 1  # until a frame's size is known
    with ThreadPoolExecutor(min(workers, _MOST_THREADS), "decode") as threads:
        futures = (threads.submit(as_raw, each) if _is_file(each) else finished(each) for each in messages)
        for message in in_order(futures, lambda: ahead) if workers > 1 else messages:  # noqa: B023
            header = message.header
            pixels = (header.width or 1) * (header.height or 1)
            ahead = max(1, min(_FRAMES_AHEAD, _PIXELS_AHEAD // pixels)) if header.recording and header.width else 1
            yield message


def as_raw(message: Message) -> Message:
    """A frame that cannot be decoded stays as it is, for the engine to reject."""
    try:
        pixels = frame_pixels(message.header, message.parts[0])
    except InputError:
        return message
    height, width = pixels.shape
    header = msgspec.structs.replace(
        message.header, encoding="raw", channels=1, width=width, height=height, dtype=pixels.dtype.name
    )
    return message._replace(header=header, parts=[pixels.data.cast("B")])


def _is_file(message: Message) -> bool:
    header = message.header
    return message.kind == "frame" and header.recording and header.encoding != "raw" and not message.fault
