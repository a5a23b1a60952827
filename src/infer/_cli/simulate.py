"""`infer simulate`."""

from pathlib import Path
from typing import Any

import click

from infer._cli import options
from infer._cli.output import format_for, refuse_to_replace_an_input, show, write

FORMATS = ("table", "json", "markdown")


@click.command("simulate")
@options.spec
@click.argument("name")
@click.option("--requests", type=int, help="How many to measure. By default 10,000, or all of a replayed trace.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same results.")
@click.option("--trace", type=click.Path(path_type=Path), help="Take the requests from this CSV or JSON lines file.")
@click.option("--lengths-only", is_flag=True, help="Take only the trace's lengths, and the deployment's own load.")
@click.option("--speedup", type=float, default=1.0, help="Replay the trace this many times as fast.")
@click.option("--priority", metavar="SHARE", default="0", help="This share of requests, such as 10%, goes first.")
@click.option("--ttft", metavar="TIME", help="A TTFT SLO, such as 1s: report the share of requests that meet it.")
@click.option("--tpot", metavar="TIME", help="An SLO on each request's mean TPOT, such as 50ms.")
@click.option("--latency", metavar="TIME", help="An SLO on end-to-end latency, such as 30s.")
@options.form(FORMATS)
@options.output
@options.settings
@options.method
def command(
    path: Path, name: str, form: str | None, output: Path | None, settings: tuple[str, ...], **arguments: Any
) -> None:
    """Send requests through a deployment's scheduler, step by step, and report percentiles.

    NAME is a deployment, a search, or a fleet, which replays its busiest period.
    """
    import attrs

    from infer._render import as_json
    from infer._render.simulation import sections

    form = format_for(form, output, FORMATS)
    refuse_to_replace_an_input(output, path, arguments["trace"])
    limits = {metric: slo for metric in ("ttft", "tpot", "latency") if (slo := arguments.pop(metric)) is not None}
    with options.loaded(path, settings) as spec:
        simulation = spec.simulate(name, limits=limits, **arguments)
    if form == "json":
        write([as_json.document(**attrs.asdict(simulation))], output)
    else:
        show(sections(simulation), form, output)
