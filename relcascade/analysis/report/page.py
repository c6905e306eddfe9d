"""The report: one HTML file that loads nothing and runs nothing."""

import shlex
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from relcascade.analysis.causes import CAUSE_WORDS
from relcascade.analysis.comparison.wording import describe_change
from relcascade.analysis.report import charts
from relcascade.analysis.report.faults import FAILING_NDCG
from relcascade.analysis.report.verdicts import COLLAPSE
from relcascade.scale import Scale
from relcascade.terminal import counted, grade_name, number


def render_page(figures: Mapping[str, Any], scale: Scale) -> str:
    environment = Environment(
        loader=PackageLoader("relcascade.analysis.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "describe_change": describe_change, "grade_name": grade_name}
    environment.filters |= {"counted": counted, "command": shlex.join}
    days = [row["day"] for row in figures["days"]]
    return environment.get_template("page.html.jinja").render(
        **figures,
        today=figures["days"][-1],
        scale=scale,
        cause_words=CAUSE_WORDS,
        collapse=COLLAPSE,
        failing_ndcg=FAILING_NDCG,
        pictures={
            "trend": charts.trend(figures["trend"], days, list(figures["breaks"])),
            "grades": charts.grade_mix(figures["grades"], days, scale.names),
        },
    )
