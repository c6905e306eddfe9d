"""The `relcascade` command's entry point."""

import sys

from typer import Typer

from relcascade.cli import answers, days, evaluate, export, label, models, people, project, releases
from relcascade.steps.entry import user_facing

app = Typer(
    help="Relevance labels for search results. Settings come from ./relcascade.toml, or from the file that "
    "RELCASCADE_CONFIG names.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(project.init)
app.command()(project.demo)
app.command()(project.doctor)
app.command("import")(people.import_labels)
app.command()(models.train)
app.command()(models.calibrate)
app.command()(evaluate.evaluate)
release = Typer(help="List, promote or roll back releases.", no_args_is_help=True)
release.command("list")(releases.list_all)
release.command()(releases.promote)
release.command()(releases.rollback)
app.add_typer(release, name="release")
app.command()(days.run)
app.command()(days.backfill)
app.command()(days.accept)
app.command()(label.label)
app.command()(days.sql)
app.command()(answers.report)
app.command()(answers.compare)
app.command()(answers.guardrail)
app.command()(answers.features)
app.add_typer(export.app, name="export")
app.command()(people.agreement)
app.command()(project.maintain)


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    with user_facing():
        app()
