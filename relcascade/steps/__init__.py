"""Read tables, call a transform, write tables. The only layer that does table IO."""
