"""The lists that users saw, from the rows of the `results` table."""

import numpy as np
import pandas as pd
import pyarrow as pa

from relcascade.metrics.dcg import discount, total_discount

QUERY = ["locale", "normalized_query"]


def number_by(table: pa.Table, columns: list[str]) -> np.ndarray:
    """Numbers the distinct values of the columns from 0, in sorted order. Null is a value too."""
    keys = table.select(columns).to_pandas(types_mapper=pd.ArrowDtype)
    return keys.groupby(columns, dropna=False).ngroup().to_numpy()


def number_results(results: pa.Table) -> pd.DataFrame:
    """The results with numbers in place of text, as `Lists` takes them. Each ranker and query is a `group`."""
    position = results["position"].cast(pa.float64()).to_numpy()
    group = number_by(results, [*QUERY, "ranker"])
    keys = pa.table({"group": group, "list_id": results["list_id"], "is_empty": np.isnan(position)})
    # Results without an id can be told apart only by their positions.
    unnamed = np.where(results["product_id"].is_null(), np.nan_to_num(position), -1)
    return pd.DataFrame(
        {
            "row": np.arange(len(results)),
            "group": group,
            "list": number_by(keys, keys.column_names),
            "position": position,
            "product": number_by(pa.table({"id": results["product_id"], "unnamed": unnamed}), ["id", "unnamed"]),
            "impressions": results["impressions"].to_numpy(),
        }
    )


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divides, giving NaN where `whole` is 0."""
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


def shares(weights: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Divides each weight by the total of the weights with the same `owner`. If that is 0, they get equal shares."""
    weights = np.where(np.bincount(owner, weights)[owner] > 0, weights, 1)
    return weights / np.bincount(owner, weights)[owner]


def running_sum(values: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(list(keys), sort=False).cumsum().to_numpy()


def _starts(*sorted_keys: np.ndarray) -> np.ndarray:
    """True where any of the keys differs from the element before."""
    return np.any([np.diff(key, prepend=-np.inf) != 0 for key in sorted_keys], axis=0)


class Lists:
    """The lists of many groups of searches, where a group is usually one ranker's searches for one query.

    An entry is one product at one place of one list. Where the log tells searches apart, an entry fills its place.
    Where it does not, a group has a single list, and several entries may share a place. Searches that found nothing
    form a list whose only entry has no share.
    """

    def __init__(self, rows: pd.DataFrame) -> None:
        """`rows` has the columns of `number_results`. Groups must be numbered from 0, without gaps."""
        rows = rows.iloc[np.lexsort([rows[name] for name in ("product", "position", "list", "group")])]
        group, position, impressions = (rows[name].to_numpy() for name in ("group", "position", "impressions"))
        new_list = _starts(group, rows["list"].to_numpy())
        slot = (new_list | _starts(np.nan_to_num(position))).cumsum() - 1

        # One element for each entry.
        self.row: np.ndarray = rows["row"].to_numpy()
        self.product: np.ndarray = rows["product"].to_numpy()
        self.group: np.ndarray = group
        self.list = new_list.cumsum() - 1
        self.place = slot - slot[new_list][self.list] + 1
        self.share = np.where(np.isnan(position), 0, shares(impressions, slot))
        # The part of the share that earns gain. A product earns once in a list, at its first place.
        self.credit = np.clip(1 - running_sum(self.share, self.list, self.product) + self.share, 0, self.share)

        # One element for each list.
        self.list_group: np.ndarray = group[new_list]
        self.is_empty = np.isnan(position[new_list])
        searches = np.maximum.reduceat(np.bincount(slot, impressions), slot[new_list])
        self.weight = shares(searches, self.list_group)

        # One element for each group.
        self.first_row = self.row[_starts(group)]
        self.searches = np.bincount(self.list_group, searches)

    def list_sums(self, values: np.ndarray) -> np.ndarray:
        """Sums the entries' values within each list."""
        return np.bincount(self.list, values)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Averages the lists' values over each group's searches, leaving out NaN."""
        weight = np.where(np.isnan(values), 0, self.weight)
        return ratio(np.bincount(self.list_group, weight * np.nan_to_num(values)), np.bincount(self.list_group, weight))

    def dcg(self, gains: np.ndarray, k: int) -> np.ndarray:
        """Each list's DCG@k, given each entry's gain."""
        return self.list_sums(self.credit * gains * discount(self.place, k))

    def reordered_dcg(self, gains: np.ndarray, sizes: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
        """Each list's DCG@k if it were sorted by falling score, with each entry filling `sizes` of a place."""
        order = np.lexsort((-scores, self.list))
        end = running_sum(sizes[order], self.list)
        return self.list_sums(gains[order] * (total_discount(end, k) - total_discount(end - sizes[order], k)))
