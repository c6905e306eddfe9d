"""Sheets that settle a comparison, and the interval that people's grades give."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.comparison.coverage import coverage, home_depot_pairs, lists_of, pairs_alone, query_figures, with_sheet
from relcascade.analysis.comparison.audit import imported_audit
from relcascade.analysis.comparison.pairing import Pairing
from relcascade.analysis.comparison.result import Comparison
from relcascade.analysis.comparison.sides import Sides
from relcascade.config.running import Metrics
from relcascade.errors import UserError
from relcascade.formats.sheets import KEY, read_sheet
from relcascade.metrics.intervals import corrected_mean, mean_of
from relcascade.scale import Scale
from tests.kit import public_data


@pytest.fixture(scope="module")
def pairs():
    """The challenger follows a judge that knows nothing. On a quarter of the queries it changes nothing."""
    rng, query = np.random.default_rng(0), np.arange(400).repeat(4)
    rows = pd.DataFrame(
        {"query": [f"q{n}" for n in query], "product_id": [*"abcd"] * 400, "grade": rng.integers(5, size=1600)}
    )
    chances = rng.dirichlet(np.ones(5), len(rows))
    rows = rows.assign(stage_3=list(chances), words=rng.normal(-rows["grade"], 1))
    return rows.assign(by_judge=rows["words"].where(query < 100, -chances.argmax(axis=1)))


def compared(pairs, sheet=None, order="by_judge"):
    sides = Sides.of_lists(lists_of(pairs, order), ("old", "new"), "r", Metrics(), Scale())
    return Comparison(sides, 0, None if sheet is None else read_sheet(sheet, None))


def graded(pairs, count):
    sheet = compared(pairs).sheet(count).drop(columns="grade").merge(pairs[["query", "product_id", "grade"]])
    return sheet.assign(grade=np.array(Scale().names)[sheet["grade"]])


def test_a_sheet_has_whole_queries_whose_lists_differ_and_overrules_a_biased_judge(pairs):
    sheet = graded(pairs, 400)
    assert 396 <= len(sheet) <= 404
    assert set(sheet.groupby("query").size()) == {4}
    assert sheet["query"].str[1:].astype(int).min() >= 100
    found, truth = compared(pairs, sheet).figures, query_figures(pairs, "by_judge")["human"].mean()
    assert (found["model_winner"], found["winner"], found["audit"]["queries"]) == ("new", "old", len(sheet) / 4)
    assert found["corrected_difference"]["low"] < truth < found["corrected_difference"]["high"]


def test_a_sheet_of_every_differing_query_gives_exactly_the_human_figure(pairs):
    expected = mean_of(query_figures(pairs, "by_judge")["human"])
    assert compared(pairs, graded(pairs, 10_000)).figures["corrected_difference"] == pytest.approx(expected)


def test_an_unfinished_sheet_counts_its_finished_queries_and_stays_centred(pairs):
    sheet = graded(pairs, 10_000)
    found = compared(pairs, sheet[:402]).figures
    assert found["audit"]["queries"] == 100
    truth = query_figures(pairs, "by_judge")["human"].mean()
    assert found["corrected_difference"]["low"] < truth < found["corrected_difference"]["high"] < 0
    for rows, finished in [(3, 0), (50, 12)]:
        found = compared(pairs, sheet[:rows]).figures
        assert (found["corrected_difference"], found["audit"]["queries"]) == (None, finished)


def test_each_rater_has_one_vote_and_the_lower_median_counts(pairs):
    sheet = graded(pairs, 200)
    votes = [sheet.assign(rater="a", grade="0")] * 3 + [sheet.assign(rater="a"), sheet.assign(rater="b", grade=4)]
    assert compared(pairs, pd.concat(votes)).figures == compared(pairs, sheet).figures


def test_a_sheet_that_does_not_fit_is_refused_with_its_cause(pairs):
    sheet = graded(pairs, 200)
    for message, wrong in {
        "has no grades": sheet.assign(grade=None),
        "Row 0 .* the grade 'Fine'": sheet.assign(grade="Fine"),
        "no whole relcascade_key": sheet.assign(**{KEY: sheet[KEY].str[:-12]}),
        "mixes rows of several sheets": pd.concat([sheet, graded(pairs, 400)]),
        "relcascade import": sheet.assign(**{KEY: "purpose=audit"}),
    }.items():
        with pytest.raises(UserError, match=message):
            compared(pairs, wrong)
    with pytest.raises(UserError, match="was drawn to compare the lists"):
        compared(pairs, sheet, order="grade")


def test_equal_lists_need_no_sheet(pairs):
    assert compared(pairs, order="words").sheet().empty


def test_an_imported_audit_of_several_days_covers_peoples_difference_though_queries_recur():
    rng, intervals = np.random.default_rng(0), []
    for _ in range(200):
        rows = pd.DataFrame({"query_id": np.arange(400).repeat(3), "day": [0, 1, 2] * 400})
        predicted, error = (rng.normal(0.02, 0.1, 400).repeat(3) + rng.normal(0, 0.03, 1200) for _ in range(2))
        audited = rows["query_id"].isin(rng.choice(400, 60, replace=False))
        rows = rows.assign(predicted=predicted, human=np.where(audited, predicted + error, np.nan))
        rows = rows[(rows["query_id"] < 100) | (rows["day"] == rows["query_id"] % 3)]
        intervals.append(corrected_mean(imported_audit(Pairing(None, rows, None, None)).rows))
    covered, half_width = coverage(intervals, 0.04)
    assert covered >= 0.92  # Two standard errors under 95%.
    assert half_width < 1.96 * 0.145 / 60**0.5  # The half-width of the audit alone.


def test_the_corrected_mean_agrees_with_ppi_python():
    from ppi_py import ppi_mean_ci

    rng = np.random.default_rng(0)
    predicted = rng.normal(0.01, 0.05, 20_000)
    human = (1.5 * predicted + rng.normal(0.02, 0.05, len(predicted)))[:2000]
    rows = pd.DataFrame(
        {"predicted": pd.Series(predicted), "human": pd.Series(human), "chance": pd.Series([0.1] * 2000)}
    )
    ours, weight = corrected_mean(rows.assign(query_id=rows.index)), 0.9 * np.polyfit(predicted[:2000], human, 1)[0]
    theirs = ppi_mean_ci(human, predicted[:2000], predicted[2000:], alpha=0.05, lam=weight)
    np.testing.assert_allclose([ours["low"], ours["high"]], np.ravel(theirs), atol=3e-5)


def test_on_home_depot_the_interval_covers_peoples_difference_with_far_fewer_labels():
    queries, rng = query_figures(home_depot_pairs(public_data("homedepot")), "trigrams"), np.random.default_rng(0)
    intervals = [with_sheet(queries, 1000, rng)[0] for _ in range(200)]
    covered, half_width = coverage(intervals, queries["human"].mean())
    assert covered >= 0.92  # Two standard errors under 95%.
    assert pairs_alone(queries, half_width, rng) > 1800
