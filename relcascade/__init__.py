"""Daily search relevance labels from a calibrated cascade of fine-tuned classifiers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relcascade.scoring.in_process import Cascade

__all__ = ["Cascade"]


def __getattr__(name: str) -> object:
    """`Cascade` is imported on first use, since DAG files import this package and must stay light."""
    if name != "Cascade":
        raise AttributeError(f"module 'relcascade' has no attribute '{name}'")
    from relcascade.scoring.in_process import Cascade

    return Cascade
