"""What several requests share."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

Id = Annotated[int, Meta(ge=0, le=2**53)]


class Nothing(Struct, forbid_unknown_fields=True):
    pass


class PictureRequest(Struct):
    id: Id


def png(data: bytes | None) -> Response:
    if data is None:
        raise HTTPException(404, "There is no such picture.")
    return Response(data, headers={"Cache-Control": "private, max-age=3600"}, media_type="image/png")
