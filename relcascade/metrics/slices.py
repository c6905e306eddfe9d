"""Which searches count under which value of a slice, such as the device or the category."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relcascade.metrics.lists import number_by, shares

_ENTRY = pa.struct([("key", pa.string()), ("value", pa.string())])


class Slices:
    """Adds a group for each ranker, query and slice value, after the groups that hold a query's whole traffic.

    A list counts under the values of its top result. A list of unknown searches whose first place was logged with
    several values, such as two devices, is a mix of several lists: each value then gets its own rows.
    """

    def __init__(self, results: pa.Table, rows: pd.DataFrame) -> None:
        """`rows` are the `number_results` of `results`."""
        values, self._names = _values_of_results(results)
        sliced = _sliced_rows(rows, values, results["list_id"].is_null().to_numpy()) if len(values) else values
        self._whole_groups = rows["group"].max() + 1
        self._groups = sliced.reindex(columns=["group", "slice", "value"]).drop_duplicates().astype(int)
        self._groups = self._groups.sort_values(["group", "value"], ignore_index=True)
        self.rows = rows
        if len(sliced):
            sliced["group"] = self._whole_groups + sliced.groupby(["group", "value"]).ngroup()
            self.rows = pd.concat([rows, sliced[rows.columns]], ignore_index=True)

    def columns(self, searches: np.ndarray) -> dict[str, pa.Array]:
        """Returns `slice` and `slice_value` for every group, and `slices` and `slice_shares` for whole queries."""
        groups, whole = self._groups, self._whole_groups
        names, values = (
            self._names[name].take(groups["value"].to_numpy()).combine_chunks() for name in ("key", "value")
        )
        one_slice = groups.groupby(["group", "slice"]).ngroup().to_numpy()
        share = shares(searches[whole:], one_slice).round(9)
        commonest = np.sort(pd.Series(share).groupby(one_slice).idxmax().to_numpy(int))

        def offsets(owners: np.ndarray) -> pa.Array:
            return pa.array(np.searchsorted(owners, np.arange(len(searches) + 1)), pa.int32())

        owners = groups["group"].to_numpy()
        entries = pa.StructArray.from_arrays([names, values, pa.array(share, pa.float64())], _SHARE_FIELDS)
        return {
            "slice": pa.concat_arrays([pa.repeat("all", whole), names]),
            "slice_value": pa.concat_arrays([pa.repeat("all", whole), values]),
            "slices": pa.MapArray.from_arrays(
                offsets(owners[commonest]), names.take(commonest), values.take(commonest)
            ),
            "slice_shares": pa.ListArray.from_arrays(offsets(owners), entries),
        }


_SHARE_FIELDS = ["slice", "slice_value", "share"]


def _values_of_results(results: pa.Table) -> tuple[pd.DataFrame, pa.Table]:
    """Returns a row of numbers for each result and slice value, and the names that the `value` numbers stand for."""
    maps, split = results["slices"].cast(pa.list_(_ENTRY)), results["slice_shares"]
    entries, parts = pc.list_flatten(maps), pc.list_flatten(split)
    names = pa.concat_tables(
        pa.table([pc.struct_field(column, 0), pc.struct_field(column, 1)], ["key", "value"])
        for column in (parts, entries)
    )
    values = pd.DataFrame(
        {
            "row": np.concatenate([pc.list_parent_indices(column).to_numpy() for column in (split, maps)]),
            "slice": number_by(names, ["key"]),
            "value": number_by(names, ["key", "value"]),
            "share": np.append(pc.struct_field(parts, 2).to_numpy(), np.ones(len(entries))),
            "from_log": np.arange(len(names)) < len(parts),
        }
    )
    names = names.take(np.unique(values["value"], return_index=True)[1])
    # For a slice of the log, `slices` only repeats the commonest of the values that `slice_shares` lists.
    return values[values["from_log"] | ~values.duplicated(["row", "slice"])], names


def _sliced_rows(rows: pd.DataFrame, values: pd.DataFrame, search_unknown: np.ndarray) -> pd.DataFrame:
    """A copy of each row for every value that it counts under, with that value's part of its impressions."""
    position = rows["position"].fillna(0)
    top = rows[position == position.groupby(rows["list"]).transform("min")]
    logged = top.loc[search_unknown[top["row"]], ["row", "list"]].merge(values[values["from_log"]], on="row")
    counts = logged.groupby(["list", "slice"], as_index=False)["value"].nunique()
    mixed = counts.loc[counts["value"] > 1, ["list", "slice"]]
    most_shown = top.sort_values(["impressions", "product"], ascending=[False, True]).drop_duplicates("list")
    by_top = most_shown[["row", "list"]].merge(values, on="row").merge(mixed, "left", indicator=True)
    by_top = by_top[by_top["_merge"] == "left_only"].drop(columns=["row", "_merge"])
    sliced = pd.concat(
        [rows.merge(by_top, on="list"), rows.merge(mixed, on="list").merge(values, on=["row", "slice"])],
        ignore_index=True,
    )
    # A row that added nothing to its search, such as an empty one beside results, must not make a group.
    sliced = sliced[(sliced["share"] > 0) & (sliced["position"].notna() | (sliced["impressions"] > 0))]
    return sliced.assign(impressions=sliced["impressions"] * sliced["share"])
