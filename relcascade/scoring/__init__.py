"""Running each stage's model on pairs, either on Spark's executors with a score cache, or in this process."""
