"""Decodes a recording's frames on other cores. For a folder of PNG files, that is most of the work."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from streamer.errors import InputError
from streamer.imaging.decode import frame_pixels
from streamer.wire import Message

# More threads would outrun the one that finds the objects.
_MOST_THREADS = 4
_FRAMES_AHEAD = 16
_PIXELS_AHEAD = 2**25


def decoded_ahead(messages: Iterable[Message], workers: int) -> Iterator[Message]:
    """The same messages in the same order, with recorded image files turned into raw pixels."""
    if workers == 1:
        yield from messages
        return
    waiting: deque[Future[Message]] = deque()
    most = 1  # until a frame's size is known
    with ThreadPoolExecutor(min(workers, _MOST_THREADS), "decode") as threads:
        try:
            for message in messages:
                header = message.header
                if message.kind == "frame" and header.recording and header.encoding != "raw" and not message.fault:
                    waiting.append(threads.submit(_raw, message))
                    while len(waiting) >= most:
                        ready = waiting.popleft().result()
                        most = _frames_ahead(ready)
                        yield ready
                else:
                    yield from _finished(waiting)
                    yield message
        except InputError:
            # The frames before a bad file count, as they do with one worker.
            yield from _finished(waiting)
            raise
        yield from _finished(waiting)


def _finished(waiting: deque[Future[Message]]) -> Iterator[Message]:
    while waiting:
        yield waiting.popleft().result()


def _frames_ahead(latest: Message) -> int:
    return min(_FRAMES_AHEAD, _PIXELS_AHEAD // ((latest.header.width or 1) * (latest.header.height or 1)))


def _raw(message: Message) -> Message:
    try:
        pixels = frame_pixels(message.header, message.parts[0])
    except InputError:
        return message  # the engine rejects it
    height, width = pixels.shape
    header = msgspec.structs.replace(
        message.header, encoding="raw", channels=1, width=width, height=height, dtype=pixels.dtype.name
    )
    return message._replace(header=header, parts=[pixels.data.cast("B")])
