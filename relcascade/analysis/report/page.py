"""The report: one HTML file that loads nothing and runs nothing."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from relcascade.analysis.comparison.wording import describe_change
from relcascade.analysis.report import charts
from relcascade.scale import Scale
from relcascade.tables.published import CAUSES
from relcascade.terminal import grade_name, number


def render_page(figures: Mapping[str, Any], scale: Scale) -> str:
    environment = Environment(
        loader=PackageLoader("relcascade.analysis.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "describe_change": describe_change, "grade_name": grade_name}
    days, stages = figures["days"], figures["stages"]
    pairs = max(stages[0]["pairs_in"], 1)  # Running only the largest stage would cost 1 for each pair.
    return environment.get_template("page.html.jinja").render(
        **figures,
        today=days[-1],
        scale=scale,
        cause_names=CAUSES,
        saved={name: 1 - sum(stage[name] for stage in stages) / pairs for name in ("cost", "uncached_cost")},
        pictures={
            "trend": charts.trend(figures["trend"], days, figures["k"], figures["breaks"]),
            "flow": charts.flow(stages),
            "grades": charts.grade_mix(figures["grades"], days, scale.names),
        },
    )
