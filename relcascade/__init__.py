"""Daily search relevance labels from a calibrated cascade of fine-tuned classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING

from relcascade.errors import UserError

if TYPE_CHECKING:
    from relcascade.analysis.api import compare, measure
    from relcascade.analysis.comparison.result import Comparison
    from relcascade.scoring.in_process import Cascade

__all__ = ["Cascade", "Comparison", "UserError", "compare", "measure"]

_HOMES = {
    "Cascade": "scoring.in_process",
    "Comparison": "analysis.comparison.result",
    "compare": "analysis.api",
    "measure": "analysis.api",
}

if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelled name.

    def __getattr__(name: str) -> object:
        """Imports a public name on first use, since DAG files import this package and must stay light."""
        if name not in _HOMES:
            raise AttributeError(f"module 'relcascade' has no attribute '{name}'")
        return getattr(import_module(f"relcascade.{_HOMES[name]}"), name)
