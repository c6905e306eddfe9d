"""Provides the settings of the Home Depot example to projects in other folders."""

from pathlib import Path

from relcascade.config.settings import FILE_NAME

EXAMPLE = Path(__file__).parents[1] / "examples" / "homedepot" / FILE_NAME


def home_depot_settings(data: Path) -> str:
    """The example's text, with its log and catalogue in `data`."""
    return EXAMPLE.read_text().replace("../../../shared/data/homedepot", str(data.absolute()))
