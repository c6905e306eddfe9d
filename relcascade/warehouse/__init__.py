"""The tables, the Spark session that reaches them, and the user's source tables."""
