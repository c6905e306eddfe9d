import pytest

from relcascade.analysis.release_step import measure_step
from relcascade.daily.pipeline import run_day
from relcascade.release import Releases
from relcascade.warehouse.period import Period
from tests.analysis.two_days import FIRST, QUERIES, SECOND, TITLES, log, write


@pytest.fixture(scope="session")
def shop(new_shop):
    """Two published days. Only test_corrections.py may change them."""
    results = {"path": "log.parquet", "columns": {"ranker": "ranker", "impressions": "views", "revenue": "spend"}}
    results |= {"features": ["score"], "slices": ["device", "advertiser"]}
    shop = new_shop(sources={"results": results, "products": {"path": "products.parquet"}}, metrics={"k": [3, 10]})
    shop.log = log(FIRST, QUERIES[:50]) + log(SECOND, QUERIES[:2] + QUERIES[14:])
    shop.log.append((FIRST, "plain", None, "00 x", 1, 1, 0.5, "phone", "alder", 1.0))
    write(shop, TITLES)
    shop.live = shop.release(share=1)
    for day in (FIRST, SECOND):
        run_day(shop.warehouse, shop.live, day)
    return shop


@pytest.fixture
def period(shop):
    return Period.between(shop.warehouse, None, None)


@pytest.fixture(scope="session")
def next_release(shop):
    """A release whose step from the live one has been measured. It sends most pairs through every stage."""
    release = shop.release(share=0.2)
    measure_step(shop.warehouse, release)
    Releases(shop.settings.storage.releases).roll_back()
    return release
