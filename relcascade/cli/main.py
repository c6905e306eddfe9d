"""The `relcascade` command's entry point."""

import sys
from difflib import get_close_matches
from importlib.metadata import version
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperGroup

from relcascade.cli import analysis, compare, days, export, judgments, label, project, training
from relcascade.cli.interrupt import exit_on_interrupt
from relcascade.entry import user_facing


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Suggests subcommands too, such as `export audit` for `audit`. Typer alone looks only at the top level."""
        if args[0] not in self.commands and not args[0].startswith("-"):
            groups = self.commands.items()
            names = {sub: f"{name} {sub}" for name, group in groups for sub in getattr(group, "commands", ())}
            names |= {name: name for name in self.commands}
            if close := get_close_matches(args[0].lower(), names, n=1):
                ctx.fail(f"There is no command {args[0]!r}. Did you mean `relcascade {names[close[0]]}`?")
        return super().resolve_command(ctx, args)


app = Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"relcascade {version('relcascade')}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Relevance labels for search results. Settings come from ./relcascade.toml, or from the file that
    RELCASCADE_CONFIG names."""


_COMMANDS: list[Any] = [
    *(project.init, project.demo, project.doctor, judgments.import_, judgments.bootstrap),
    *(training.train, training.calibrate, training.evaluate),
    *(days.run, days.backfill, days.accept, label.label),
    *(analysis.sql, analysis.report, compare.compare, analysis.explain),
    *(analysis.guardrail, analysis.features, judgments.agreement),
    *(project.maintain, project.relocate),
]
for _command in _COMMANDS:
    app.command(_command.__name__.rstrip("_"))(_command)
app.add_typer(training.release_app, name="release")
app.add_typer(export.app, name="export")


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    with exit_on_interrupt(), user_facing():
        app()
