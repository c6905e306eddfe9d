"""Parses templates such as `{brand} {title}`."""

from string import Formatter


def template_parts(template: str) -> list[tuple[str, str | None]]:
    """Splits a template into pairs of literal text and the field that follows it. The last field may be None."""
    parts = list(Formatter().parse(template))
    if any(field == "" or spec or conversion for _, field, spec, conversion in parts):
        raise ValueError("write each field as a plain {name}")
    return [(text, field) for text, field, _, _ in parts]
