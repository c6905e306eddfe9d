"""How a table is declared. The DDL, the check on writes, the Airflow asset and the docs all come from it."""

from dataclasses import dataclass
from typing import NamedTuple

FORMAT_VERSION = 3

PAIR = ["locale", "query", "product_id"]
RATED_PAIR = ["locale", "normalized_query", "product_id"]


class Column(NamedTuple):
    name: str
    type: str  # The type as Spark prints it.
    description: str


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    key: tuple[str, ...]  # The columns that identify a row. It is empty where rows may repeat.
    partitioning: tuple[str, ...]
    columns: tuple[Column, ...]

    @property
    def types(self) -> dict[str, str]:
        return {column.name: column.type for column in self.columns}


DAY = Column("day", "date", "The day of the search results.")
RUN_ID = Column("run_id", "string", "The run that wrote the row. Ids sort by starting time.")
RELEASE = Column("release", "string", "The release that the run pinned.")
RANKER = Column("ranker", "string", "The ranker; `default` where the source names none.")
LOCALE = Column("locale", "string", "The locale; empty where the source names none.")
QUERY = Column("query", "string", "The query, spelled as in the day's most shown log row.")
NORMALIZED_QUERY = Column(
    "normalized_query", "string", "The query in lower case, NFKC and single spaces. Join days on this."
)
PRODUCT_ID = Column("product_id", "string", "The product.")
PRODUCT_TEXT = Column("product_text", "string", "The filled product template.")
INPUT_KEY = Column("input_key", "string", "128-bit hash of the normalized query and the product text.")
STAGE = Column("stage", "string", "The stage's name.")
BEST_POSITION = Column("best_position", "int", "The highest place at which any ranker showed the pair.")
SLICES = Column(
    "slices", "map<string,string>", "Slice values by column name. Of several, the one with most impressions."
)
SLICE_SHARES = Column(
    "slice_shares",
    "array<struct<slice:string,slice_value:string,share:double>>",
    "How the impressions split over the values of the log's slice columns.",
)
GRADE = Column("grade", "int", "The grade; 0 is the worst.")
TRUNCATED = Column("truncated", "boolean", "Whether the product text was shortened to fit the model.")
