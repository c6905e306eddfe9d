from datetime import date

import pytest

from relcascade.sources.results import readable, scan_log
from relcascade.sources.unreadable import count_unreadable
from tests.kit import make_settings

DAY = date(2026, 1, 5)


class Reader:
    """Writes files into a folder, and reads sources from it. Keyword arguments are the log's settings."""

    def __init__(self, folder, new_warehouse):
        self._folder, self.warehouse = folder, new_warehouse
        self.spark = new_warehouse(self.settings()).spark

    def settings(self, results=None, products=None, template=None, **sources):
        sources |= {"results": results or {"table": "unused"}, "products": products or {"table": "unused"}}
        return make_settings(self._folder, sources=sources, template=template or {})

    def write(self, name, content):
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        if hasattr(content, "to_parquet"):
            content.to_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def scan(self, **results):
        return scan_log(self.spark, self.settings(results), DAY)

    def log(self, **results):
        return readable(self.scan(**results))

    def rows(self, *names, **results):
        return sorted(map(tuple, self.log(**results).select(*names).collect()), key=str)

    def unreadable(self, day=DAY, **results):
        settings = self.settings(results)
        return count_unreadable(self.spark, settings, day, scan_log(self.spark, settings, day))


@pytest.fixture
def reader(new_warehouse, tmp_path):
    return Reader(tmp_path, new_warehouse)
