"""Fills the templates beside this file. Every value is escaped."""

import re
import time

from jinja2 import Environment, PackageLoader, StrictUndefined

from streamer.base.text import figure, iso

# XML cannot hold these at all.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render(template: str, **values: object) -> str:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(iso=iso, figure=figure, whole="{:,.0f}".format)
    return _FORBIDDEN.sub(" ", pages.get_template(template).render(now=round(time.time()), **values))
