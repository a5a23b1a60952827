"""The `infer` command. Each subcommand is a module with a `command`, which imports what is heavy only when it runs."""

import contextlib
import importlib
import sys
from typing import Any, TextIO, cast

import click

from infer import __version__
from infer._cli.output import InertStream, discard_output
from infer.dsl.diagnostics import SpecError, printable, suggest

COMMANDS = (
    *("compile", "plan", "explain", "simulate", "calibrate", "check", "diff"),
    *("fmt", "lsp", "init", "list", "show", "import", "export"),
)
_MODULES = {"list": "list_", "import": "import_"}


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"infer._cli.{_MODULES.get(name, name)}").command
        return command

    def resolve_command(
        self, context: click.Context, arguments: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = arguments[0]
        if name not in COMMANDS and not name.startswith("-") and not context.resilient_parsing:
            advice = f"did you mean `infer compile {name}`?" if name.endswith(".infer") else suggest(name, COMMANDS)
            context.fail(printable(f"there is no command `{name}`" + (f"; {advice}" if advice else "")))
        return super().resolve_command(context, arguments)

    def main(self, *arguments: Any, **options: Any) -> Any:
        with contextlib.redirect_stderr(cast("TextIO", InertStream(sys.stderr))):
            return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except SpecError as failure:
            click.echo(str(failure), err=True)
            context.exit(2)
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)
            context.exit(130)
        except BrokenPipeError:
            discard_output()
            context.exit(0)
        except OSError as failure:
            place = failure.filename or "a file"
            click.echo(printable(f"error: cannot use {place}: {failure.strerror or failure}"), err=True)
            context.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="infer")
def main() -> None:
    """Plan LLM inference: compile .infer specs into latency, throughput and cost."""
