"""NDCG, the other ranking metrics, and root causes. `per_query` has the arithmetic, and needs no Spark."""
