"""Daily search relevance labels from a calibrated cascade of fine-tuned classifiers."""
