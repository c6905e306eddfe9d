"""The raters of audits and overrides beside each other, and the model beside them."""

from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.stages import PEOPLE
from relcascade.errors import UserError
from relcascade.marts.agreement import agreement
from relcascade.marts.samples import latest
from relcascade.steps.people import People
from relcascade.steps.period import Period
from relcascade.warehouse.frames import Rows, few_rows
from relcascade.warehouse.published import LABELS


def rater_agreement(period: Period) -> Rows:
    """Training labels are left out: the model has seen them, so they would flatter it."""
    people = People(period.warehouse)
    ratings = [frame for purpose in ("audit", "override") if (frame := people.ratings(purpose)) is not None]
    if not ratings:
        raise UserError("No audit or override has been imported. Start with `relcascade export audit`.")
    labels = latest(period.read(LABELS).where(F.col("decided_by") != PEOPLE), "grade")
    return few_rows(agreement(reduce(DataFrame.union, ratings), labels).orderBy("purpose"))
