"""Every metric and root cause of every query, from results and their labels."""

import numpy as np
import pyarrow as pa

from relcascade.config.running import Metrics
from relcascade.metrics.dcg import grade_gains, total_discount
from relcascade.metrics.ideal import Judgments
from relcascade.metrics.lists import QUERY, Lists, number_results
from relcascade.metrics.ranking import ranking_metrics
from relcascade.metrics.root_causes import root_causes
from relcascade.metrics.slices import Slices
from relcascade.scale import Scale

_LIST = ["ranker", *QUERY, "query"]
RESULT_COLUMNS = [*_LIST, "list_id", "position", "product_id", "impressions", "slices", "slice_shares"]
LABEL_COLUMNS = [*QUERY, "product_id", "grade", "probabilities", "decided_by", "product_text"]


def query_metrics(results: pa.Table, labels: pa.Table, metrics: Metrics, scale: Scale) -> pa.Table:
    """One row for each ranker, query, cut-off and slice value, where the slice `all` holds all of a query's searches.

    The tables need the `RESULT_COLUMNS` and the `LABEL_COLUMNS`, and all of a query's rows: its ideal list comes from
    all of its labels. The output has the columns of `query_ndcg`, and at the first cut-off those of `root_causes`.
    """
    gains = grade_gains(metrics, scale.size)
    judgments = Judgments(results, labels, gains, max(metrics.k))
    slices = Slices(results, number_results(results))
    lists = Lists(slices.rows)
    groups = {name: results[name].take(lists.first_row) for name in _LIST} | slices.columns(lists.searches)
    tables = []
    for k in sorted(set(metrics.k)):
        figures = ranking_metrics(lists, judgments, k, metrics, scale)
        products = {}
        if k == metrics.k[0]:
            verdicts = root_causes(lists, judgments, figures, k, float(gains[-1] * total_discount(k, k)), scale)
            figures |= verdicts.columns
            products = {
                "blamed_product_id": _take(results["product_id"], verdicts.blamed_result),
                "blamed_text": _take(labels["product_text"], verdicts.blamed_label),
                "blamed_decided_by": _take(labels["decided_by"], verdicts.blamed_label),
                "better_product_id": _take(labels["product_id"], verdicts.better_label),
                "better_text": _take(labels["product_text"], verdicts.better_label),
                "better_decided_by": _take(labels["decided_by"], verdicts.better_label),
            }
        figures |= {"k": np.full(len(lists.searches), k, np.int32), "impressions": lists.searches}
        numbers = {name: pa.array(values, from_pandas=True) for name, values in figures.items()}
        tables.append(pa.table(groups | numbers | products))
    return pa.concat_tables(tables, promote_options="default")


def _take(column: pa.ChunkedArray, indices: np.ndarray) -> pa.ChunkedArray:
    """Takes the values at `indices`, giving null for the index -1."""
    return column.take(pa.array(indices, mask=indices < 0))
