"""The report: one HTML file that loads nothing and runs nothing."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from relcascade.report import charts
from relcascade.report.answers import describe_change, number
from relcascade.scale import Scale
from relcascade.warehouse.published import CAUSES


def render_page(figures: Mapping[str, Any], scale: Scale) -> str:
    environment = Environment(
        loader=PackageLoader("relcascade.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "describe_change": describe_change}
    days, stages = figures["days"], figures["stages"]
    pairs = max(stages[0]["pairs_in"], 1)  # Each would cost 1 on the largest stage alone.
    return environment.get_template("page.html.jinja").render(
        **figures,
        today=days[-1],
        scale=scale,
        cause_names=CAUSES,
        saved={name: 1 - sum(stage[name] for stage in stages) / pairs for name in ("cost", "uncached_cost")},
        pictures={
            "trend": charts.trend(figures["trend"], days, figures["k"]),
            "flow": charts.flow(stages),
            "grades": charts.grade_mix(figures["grades"], days, scale.names),
        },
    )
