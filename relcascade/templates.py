"""Reading a `{field}` template."""

from string import Formatter


def template_parts(template: str) -> list[tuple[str, str | None]]:
    """(literal text, the field that follows it or None), in order."""
    parts = list(Formatter().parse(template))
    if any(field == "" or spec or conversion for _, field, spec, conversion in parts):
        raise ValueError("write each field as a plain {name}")
    return [(text, field) for text, field, _, _ in parts]
