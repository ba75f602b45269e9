"""The query parameters that say which water a view is of."""

from typing import Annotated

from msgspec import Meta, Struct, field

from streamer.base.wire import Time

MOST_CLASSES = 12


class ViewRequest(Struct, forbid_unknown_fields=True):
    """The runs with these ids, or else all of a source, or else the newest run."""

    run: Annotated[list[int], Meta(max_length=100)] = []
    source: str | None = None
    start: Time | None = None
    end: Time | None = None
    last_s: Annotated[float, Meta(ge=1, le=1e10)] | None = None
    # Classes or groups. The first is the one that a section is of.
    classes: Annotated[list[str], Meta(max_length=MOST_CLASSES)] = field(default_factory=list, name="class")
    corrected: bool = False
