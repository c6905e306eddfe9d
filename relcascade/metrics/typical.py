"""One list to show for each ranker and query, out of the many that its searches returned."""

import pandas as pd
import pyarrow as pa

from relcascade.metrics.lists import QUERY, number_results, ratio

TYPICAL_COLUMNS = ["ranker", *QUERY, "query", "list_id", "position", "product_id", "impressions"]


def typical_lists(results: pa.Table) -> pa.Table:
    """From one day's results, the rows of the list that most searches showed, in order.

    Where the log does not tell searches apart, it is the most shown product at each place. `share` is the part of all
    the query's searches that showed the product at that place.
    """
    rows = number_results(results).fillna({"position": 0})  # Place 0 holds the searches that found nothing.
    is_empty = rows["position"] == 0

    def impressions(how: str, *key: str) -> pd.Series:
        return rows.groupby(list(key))["impressions"].transform(how)

    at_place = impressions("sum", "group", "position")
    found, empty = (at_place.where(kind, 0).groupby(rows["group"]).transform("max") for kind in (~is_empty, is_empty))
    share = ratio(impressions("sum", "group", "position", "product").to_numpy(), (found + empty).to_numpy())
    shown = rows.assign(of_list=impressions("max", "list"))[~is_empty].sort_values(["of_list", "list"])
    commonest = shown[shown["list"] == shown.groupby("group")["list"].transform("last")]
    order = commonest.sort_values(["group", "position", "impressions", "product"], ascending=[True, True, False, True])
    chosen = order.drop_duplicates(["group", "position"])["row"].to_numpy()
    return results.take(chosen).append_column("share", pa.array(share[chosen], pa.float64(), from_pandas=True))
