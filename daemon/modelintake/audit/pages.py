"""The templates of the auditor's pages, in which text from a stick stays text."""

from collections.abc import Callable

import jinja2

from modelintake.core import text


def template(name: str, **filters: Callable[..., str]) -> jinja2.Template:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: text.printable(value) if isinstance(value, str) else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"moment": lambda time: time[:16].replace("T", " "), **filters}
    return pages.get_template(name)
