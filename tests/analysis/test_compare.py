"""The arithmetic of a comparison, on figures that are written out by hand or generated."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from relcascade.analysis import queries
from relcascade.analysis.comparison.pairing import paired_days, paired_queries
from relcascade.analysis.comparison.published import split_change
from relcascade.analysis.comparison.result import Comparison
from relcascade.analysis.comparison.sides import OTHER_METRICS, Sides
from relcascade.analysis.queries import Graded, in_parts
from relcascade.config.running import Metrics
from relcascade.metrics.intervals import mean_of
from relcascade.scale import Scale
from tests.metrics.days import fixed_lists, home_depot, labels_of

DAYS = [date(2026, 1, 1), date(2026, 1, 2)]


def measured(rows, **columns):
    defaults = {"locale": "", "day": 0, "ideal_dcg": 1.0, "impressions": 1.0} | dict.fromkeys(OTHER_METRICS, 0.0)
    defaults["judged_share"] = 1.0
    rows = pd.DataFrame(rows).assign(**columns)
    rows = rows.assign(**{name: value for name, value in defaults.items() if name not in rows})
    return pa.Table.from_pandas(rows.assign(normalized_query=rows["query"]), preserve_index=False)


def compared(rows, rankers=("a", "b"), losses=0):
    lists = Graded(fixed_lists({("a", "q"): "A"}), labels_of({}))
    batches = [rows.slice(start, 50) for start in range(0, len(rows), 50)]
    parts, graded = lambda: in_parts(batches, len(rows)), lambda *_: lists
    return Comparison(Sides(rankers, rankers, DAYS, "r", Metrics(), Scale(), "", parts, graded), losses)


def test_trigrams_beat_words():
    rows = measured(home_depot()[["ranker", "query", "dcg", "ideal_dcg"]])
    assert compared(rows, ("words", "trigrams")).figures["winner"] == "trigrams"


def test_equal_rankers_give_a_winner_at_most_one_time_in_twenty_though_queries_recur():
    trials, count, rng = 2000, 60, np.random.default_rng(0)
    base = pd.DataFrame(
        {"query": np.arange(trials * count).astype(str), "ideal_dcg": np.arange(trials).repeat(count) + 1}
    )
    sides = []
    for ranker in "ab":
        noise = rng.exponential(0.1, len(base)) * (rng.random(len(base)) < 0.5)
        rows = base.assign(ranker=ranker, dcg=(1 - noise) * base["ideal_dcg"], mrr=base["ideal_dcg"])
        rows = rows.loc[base.index.repeat(np.tile([5] * 10 + [1] * 50, trials))]
        sides.append(rows.assign(day=rows.groupby(level=0).cumcount()))
    paired = paired_queries(paired_days(measured(pd.concat(sides)), ("a", "b")))
    intervals = [mean_of(differences) for _, differences in paired.groupby("mrr_first")["difference"]]
    assert [each["queries"] for each in intervals] == [count] * trials
    assert 0.02 < np.mean([each["low"] > 0 or each["high"] < 0 for each in intervals]) <= 0.05


def test_queries_that_only_one_side_has_are_counted_with_their_traffic():
    rows = {"ranker": [*"aaab"], "query": ["both", "x", "y", "both"], "impressions": [5.0, 2, 3, 1]}
    found = compared(measured(rows, dcg=[1, 1, 1, 0.5], mrr=[1, 0, 0, 0.5])).figures
    assert found["only_first"] == {"queries": 2, "impressions": 5, "traffic_share": 0.5}
    assert found["only_second"] == {"queries": 0, "impressions": 0, "traffic_share": 0}
    assert (found["mrr"], found["first"], found["losses"]) == ({"first": 1, "second": 0.5}, 1, 1)


def test_a_query_that_one_side_lacks_on_one_day_is_counted_with_that_days_traffic():
    rows = measured({"ranker": [*"aaaabbb"], "query": [*"xxyyxxy"], "day": [0, 1, 0, 1, 0, 1, 0], "dcg": 1.0})
    assert compared(rows).figures["only_first"] == {"queries": 1, "impressions": 1, "traffic_share": 0.25}


def test_across_dates_losing_the_best_product_is_a_loss():
    rows = measured({"ranker": "a", "query": "q", "day": [0, 1], "dcg": [10.0, 4], "ideal_dcg": [10.0, 4]})
    assert compared(rows, ("a", "a")).figures["difference"]["mean"] == pytest.approx(-0.6)


def audited_days(audited=60):
    """The model sees a gain of 0.1 on both days. People see a loss of 0.05, in an audit of the second day."""
    rng, count = np.random.default_rng(0), 300
    base = pd.DataFrame({"query": np.arange(count).astype(str), "audited": np.arange(count) < audited})
    rows = pd.concat(
        base.assign(ranker=ranker, day=day, dcg=rng.normal(model, 0.05, count), human=rng.normal(human, 0.05, count))
        for ranker, model, human in [("a", 0.7, 0.7), ("b", 0.8, 0.65)]
        for day in (0, 1)
    )
    rows["audited"] &= rows["day"] == 1
    return measured(rows, expected_ndcg=rows["dcg"], human_ndcg=rows["human"].where(rows["audited"]))


def test_an_imported_audit_overrules_the_model_and_the_output_says_so():
    comparison = compared(audited_days())
    found = comparison.figures
    assert (found["model_winner"], found["winner"], comparison.is_worse) == ("b", "a", True)
    assert found["corrected_difference"]["low"] < -0.05 < found["corrected_difference"]["high"]
    assert str(comparison).startswith("a is better, by people's grades.")
    assert "an audit of 60 queries of 2026-01-02" in str(comparison)


def test_a_small_audit_corrects_nothing_and_the_output_says_what_the_interval_leaves_out():
    comparison = compared(audited_days(29))
    assert (comparison.figures["winner"], comparison.figures["corrected_difference"]) == ("b", None)
    assert "not the model's errors" in str(comparison)
    assert "of 29 queries. A correction needs 30." in str(comparison)


def test_days_too_large_for_memory_give_the_same_figures(monkeypatch):
    whole = pd.json_normalize(compared(audited_days(), losses=3).figures)
    monkeypatch.setattr(queries, "ROWS_IN_MEMORY", 400)
    assert max(map(len, in_parts([audited_days()], 1200))) <= 400
    pd.testing.assert_frame_equal(pd.json_normalize(compared(audited_days(), losses=3).figures), whole)


def test_a_change_is_split_into_common_queries_traffic_mix_and_what_ndcg_hides():
    before = [(ranker, *row) for ranker in ("worse", "mix", "broken") for row in [("x", 10, 10, 3), ("y", 6, 10, 1)]]
    after = [("worse", "x", 8, 10, 30), ("worse", "y", 6, 10, 10), ("mix", "x", 10, 10, 1), ("mix", "new", 2, 10, 1)]
    after += [("broken", "x", 0, 0, 3), ("broken", "y", 6, 10, 1), ("launched", "x", 1, 1, 1)]
    rows = pd.DataFrame(before + after, columns=["ranker", "query", "dcg", "ideal_dcg", "impressions"])
    split = pd.DataFrame(split_change([measured(rows, day=[0] * len(before) + [1] * len(after))])).set_index("ranker")
    assert split.index.tolist() == ["broken", "mix", "worse"]
    np.testing.assert_allclose(split, [[-0.3, -0.75, 0, 0.45], [-0.3, 0, -0.3, 0], [-0.15, -0.15, 0, 0]], atol=1e-12)


def test_a_query_that_lost_its_labels_has_not_got_worse():
    rows = {"ranker": "a", "query": [*"xyzxyz"], "day": [0, 0, 0, 1, 1, 1], "dcg": [1.0] * 5 + [0]}
    rows = measured(rows, ideal_dcg=rows["dcg"], judged_share=rows["dcg"])
    assert compared(rows, ("a", "a")).figures["difference"] == {"queries": 2, "mean": 0, "low": 0, "high": 0}
    assert split_change([rows]) == [
        {"ranker": "a", "change": 0, "on_common_queries": 0, "traffic_mix": 0, "moved_ideals": 0}
    ]


@pytest.mark.parametrize(("later_gap", "decides", "winner"), [(0.1, True, "b"), (-0.4, False, "a")])
def test_an_audit_of_one_day_decides_only_while_the_other_days_look_like_it(later_gap, decides, winner):
    rows = pd.MultiIndex.from_product([[0, 1], np.arange(60).astype(str), ["a", "b"]])
    rows = rows.to_frame(index=False, name=["day", "query", "ranker"])
    gap = np.where(rows["day"] == 0, 0.1, later_gap) * (rows["ranker"] == "b")
    dcg = 0.6 + gap + np.random.default_rng(0).normal(0, 0.02, len(rows))
    audit = {"audited": rows["day"] == 0, "human_ndcg": dcg.where(rows["day"] == 0)}
    comparison = compared(measured(rows, dcg=dcg, expected_ndcg=dcg, **audit))
    assert (comparison.figures["audit_decides"], comparison.figures["winner"]) == (decides, winner)
    assert comparison.figures["corrected_difference"]["mean"] == pytest.approx(0.1, abs=0.01)
    assert ("the audit does not decide" in str(comparison)) != decides
