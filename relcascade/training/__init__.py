"""Turns human labels into a release: fine-tuning, distilling, calibrating, evaluating and promoting."""
