"""Fills the templates beside this file. Every value is escaped."""

import re
import time

from jinja2 import Environment, PackageLoader, StrictUndefined

from streamer.exports.selection import iso

# XML cannot hold these at all.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def figure(value: float | None) -> str:
    """Three significant digits, or all of a large number's."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def render(template: str, **values: object) -> str:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(iso=iso, figure=figure, whole="{:,}".format)
    return _FORBIDDEN.sub(" ", pages.get_template(template).render(now=round(time.time()), **values))
