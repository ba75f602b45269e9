"""Joins the API's functions and the page's files into one web application."""

import inspect
import mimetypes
import sqlite3
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from streamer.base.errors import InputError
from streamer.web import routes
from streamer.web.guard import Guard
from streamer.web.site import Site

_MOST_BODY_BYTES = 2**20


def application(site: Site, token: str | None, names: Iterable[str]) -> Starlette:
    # Windows takes this from its registry, which often says text/plain, and a browser then refuses the modules.
    mimetypes.add_type("text/javascript", ".js")
    paths: list[Route | Mount] = [
        Route(path, _endpoint(site, function), methods=[method])
        for method, table in (("GET", routes.READS), ("POST", routes.CHANGES))
        for path, function in table.items()
    ]
    paths.append(Mount("/", StaticFiles(packages=[("streamer.web", "page")], html=True)))
    return Starlette(
        routes=paths,
        middleware=[Middleware(Guard, token, names)],
        exception_handlers=dict.fromkeys((HTTPException, InputError, OSError, sqlite3.Error), _error),
        max_body_size=_MOST_BODY_BYTES,
    )


def _endpoint(site: Site, function: Callable[[Site, Any], Any]) -> Callable[[Request], Any]:
    kind = list(inspect.signature(function).parameters.values())[1].annotation
    fields = msgspec.inspect.type_info(kind).fields  # type: ignore[attr-defined]
    lists = {field.encode_name for field in fields if isinstance(field.type, msgspec.inspect.ListType)}

    async def endpoint(request: Request) -> Response:
        query = request.query_params
        try:
            if request.method == "POST":
                given = msgspec.json.decode(await request.body() or b"{}", type=kind)
            else:
                values = {key: query.getlist(key) if key in lists else query[key] for key in query}
                given = msgspec.convert(values, kind, strict=False)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise InputError(f"The request is not valid: {error}.") from error
        answer = function(site, given) if function in routes.INSTANT else await run_in_threadpool(function, site, given)
        return answer if isinstance(answer, Response) else _json({} if answer is None else answer)

    return endpoint


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, InputError):
        return _json({"error": str(error)}, 400)
    return _json({"error": f"The data folder could not be read or written: {error}."}, 503)


def _json(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, {"Cache-Control": "no-store"}, "application/json")
