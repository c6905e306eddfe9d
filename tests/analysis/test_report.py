import re
import shutil
from datetime import date

import pyarrow as pa
import pytest

from relcascade.analysis.comparison.published import compare_published
from relcascade.analysis.report.batches import counts
from relcascade.analysis.report.figures import report_figures, write_report
from relcascade.analysis.report.page import render_page
from relcascade.config.running import Metrics
from relcascade.tables import published
from relcascade.tables.history import QUALITY_CHECKS, RELEASE_STEPS
from relcascade.warehouse.period import Period
from relcascade.warehouse.run import Run
from tests.analysis.two_days import FIRST, RANKERS, SCRIPT, SECOND


def words(page):
    return " ".join(re.sub("<[^>]*>", "", page).split())


@pytest.fixture(scope="module")
def figures(shop):
    return report_figures(Period.between(shop.warehouse, None, None))


def test_the_verdicts_are_those_of_compare(figures, period):
    (contest,), change = figures["contests"], figures["changes"][figures["rankers"].index("plain")]
    for ours, rankers in ((contest, contest["rankers"]), (change, ("plain", "plain"))):
        assert ours["verdict"].items() <= compare_published(period, rankers, 3, 0).figures.items()


def test_it_opens_with_the_verdicts_in_words(shop, figures):
    gap = {"queries": 50, "mean": -0.04, "low": -0.06, "high": -0.02}
    found = figures["contests"][0]["verdict"] | {
        "difference": gap,
        "winner": "old",
        "audit_decides": False,
        "first": 0.9,
        "second": 0.86,
    }
    decided = {"contests": [{"rankers": ("old", "new"), "verdict": found}]}
    decided["changes"] = [figures["changes"][1] | {"ranker": "plain", "verdict": found}]
    opening = words(render_page(figures | decided, shop.settings.scale).partition("</section>")[0])
    assert "old is ahead of new, by 0.040 in NDCG." in opening
    assert "interval is 0.020 to 0.060" in opening
    assert "plain got worse since 2026-01-01: its NDCG went from 0.900 to 0.860" in opening
    assert f"fix first &ldquo;{figures['faults'][0]['queries'][0]['query']}&rdquo;" in opening


def test_collapsed_queries_come_first_by_the_searches_that_they_cost(shop, figures):
    days = shop.table(published.QUERY_NDCG, k=3).pivot(index=["ranker", "query"], columns="day")
    fall = ((days["dcg"][FIRST] - days["dcg"][SECOND]) / days["ideal_dcg"].max(axis=1)).astype(float)
    cost, group = (fall * days["impressions"][SECOND])[fall >= 0.3].astype(float), figures["faults"][0]
    assert (group["kind"], group["lists"]) == ("collapsed", len(cost))
    assert [cost[row["ranker"], row["query"]] for row in group["queries"]] == pytest.approx(cost.nlargest(5).tolist())
    listed = [(row["ranker"], row["query"]) for group in figures["faults"] for row in group["queries"]]
    assert len(set(listed)) == len(listed)


def test_a_list_without_good_products_is_not_said_to_lose_its_traffic(shop, figures):
    query = figures["faults"][0]["queries"][0] | {"ndcg": 0.912, "cause": "nothing_better_seen"}
    page = words(
        render_page(
            figures | {"faults": [{"kind": "nothing_good", "lists": 1, "queries": [query]}]}, shop.settings.scale
        )
    )
    assert "No ranker found a good product for it." in page
    assert "NDCG 0.91" not in page


def test_the_cache_does_not_count_as_the_cascades_saving(shop, figures):
    stage = figures["stages"][0] | {"pairs_in": 100, "uncached_cost": 100.0, "cost": 38.0}
    page = words(render_page(figures | {"stages": [stage]}, shop.settings.scale))
    assert "The cascade saved nothing" in page
    assert "Reusing earlier scores spared 62%" in page


def test_a_measured_step_joins_the_trend_across_a_new_release(shop, period, next_release):
    step = shop.table(RELEASE_STEPS, k=3, metric="ndcg", ranker="plain").eval("after - before").item()
    promoted = Period(shop.warehouse, [period.published[0], period.published[1] | {"release": next_release.name}])
    figures = report_figures(promoted)
    assert [(row["step"], row["stretch"]) for row in figures["trend"] if row["ranker"] == "plain"] == [
        (step, 0),
        (0, 0),
    ]
    page = words(render_page(figures, shop.settings.scale))
    assert f"The new release explains {step:+.3f}" in page
    assert "compare across it" not in page


def test_in_a_browser_it_loads_nothing_shows_titles_as_text_and_fits_a_phone(shop, period):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    requests = []
    path = write_report(Period(shop.warehouse, [period.published[0] | {"release": "old"}, period.published[1]]))
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(bypass_csp=True, viewport={"width": 360, "height": 740})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.title() == "Search relevance, 2026-01-02"
        assert SCRIPT in page.locator("#faults details[open]").inner_text()
        assert RANKERS[1] in page.locator("#verdicts").inner_text()
        assert page.locator("script, i").count() == 0
        assert f"{shop.live.name} took over on 2026-01-02. Don't compare" in page.locator("#ndcg").inner_text()
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_it_compares_nothing_across_a_change_of_gain_and_leaves_out_checks_of_replaced_runs(shop, period, figures):
    for run_id in ("0 replaced", "9 failed first", "9 failed last"):
        row = {"check": run_id, "value": 1.0, "bound": 0.0, "passed": False, "blocking": True, "accepted": None}
        rows = shop.warehouse.rows(QUALITY_CHECKS, [row | {"advice": "", "sample": []}])
        shop.warehouse.replace_run(QUALITY_CHECKS, Run(FIRST, run_id, shop.live.name), rows, step="extract")
    linear = period.published[0] | {"metrics": Metrics(k=(3, 10), gain="linear").model_dump_json()}
    page = write_report(Period(shop.warehouse, [linear, period.published[1]])).read_text()
    assert "The gain changed from linear to exponential on 2026-01-02" in page
    assert "on common queries" not in page
    assert "on common queries" in render_page(figures, shop.settings.scale)
    assert "out of date" not in page
    shop.warehouse.replace_run(QUALITY_CHECKS, Run(date(2026, 1, 4), "later", shop.live.name), rows, step="extract")
    assert "a data check stopped 2026-01-04" in write_report(Period.between(shop.warehouse, None, None)).read_text()
    assert re.findall(r">(\d (?:replaced|failed \w+))<", page) == ["9 failed last"]


def test_a_rejected_row_counts_for_all_the_source_rows_that_it_stands_for():
    rows = pa.table({"reason": ["not_sampled", "blank_query", "not_sampled"], "source_rows": [900, None, 50]})
    found = counts([rows[:2], rows[2:]], ["reason"])
    assert found == [{"reason": "blank_query", "count": 1}, {"reason": "not_sampled", "count": 950}]
    assert [row["count"] for row in counts([rows.select(["reason"])], ["reason"])] == [1, 2]
