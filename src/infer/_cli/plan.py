"""`infer plan`."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infer._cli.output import drawn, write
from infer.dsl.diagnostics import error, printable
from infer.dsl.files import write_atomically

if TYPE_CHECKING:
    from infer._api.planning.plans import Plan
    from infer._api.planning.request import Request

FORMATS = ("table", "json", "csv", "markdown")


@click.command("plan")
@click.option("--model", required=True, help="A name in the catalogue, a config.json or its folder, or org/name.")
@click.option("--chip", required=True, multiple=True, help="A name in the catalogue. Give several to compare them.")
@click.option("--price", multiple=True, metavar="[CHIP=]USD", help="What you pay for a chip and an hour.")
@click.option("--input", required=True, metavar="TOKENS", help="The mean input length (ISL).")
@click.option("--output", required=True, metavar="TOKENS", help="The mean output length (OSL).")
@click.option("--cached", metavar="SHARE", help="The share of the input that hits a prefix cache, as in 80%.")
@click.option("--prefix", metavar="TOKENS", help="The length of a text that prompts start with and share.")
@click.option("--prefixes", metavar="COUNT", help="How many such prefixes there are. By default one.")
@click.option("--turns", metavar="COUNT", help="Requests in a conversation. --input is then the mean whole prompt.")
@click.option("--pause", metavar="TIME", help="From a reply to its conversation's next turn, as in 5s.")
@click.option("--ttft", metavar="TIME", help="The SLO on time to first token, as in 1s.")
@click.option("--tpot", metavar="TIME", help="The SLO on time per output token, as in 25ms.")
@click.option(
    "--percentile", metavar="SHARE", help="The requests that must meet the SLOs, as in 90%. Unset, the means."
)
@click.option(
    "--safe", is_flag=True, help="Hold the SLOs, and keep up with --rate, at the bad end of the 80% interval."
)
@click.option("--verify", is_flag=True, help="Simulate the best layout too, and fail if it misses an SLO by over 5%.")
@click.option("--max-chips", default="32", show_default=True, metavar="COUNT", help="The most chips in all pools.")
@click.option("--rate", metavar="RATE", help="Requests per second. Without a load, the plan assumes full use.")
@click.option("--concurrency", metavar="COUNT", help="The number of closed-loop clients.")
@click.option("--engine", help="The serving engine. By default the chip's.")
@click.option("--weights", metavar="FORMAT", help="The weights' format. By default the checkpoint's.")
@click.option("--kv-cache", metavar="FORMAT", help="The KV cache's format. By default 16 bits.")
@click.option(
    "--speculation",
    default="auto",
    metavar="DRAFTER",
    help="none, mtp, eagle or a draft model in the catalogue. By default the model's own MTP layers, if it has any.",
)
@click.option("--format", "form", type=click.Choice(FORMATS), default="table", show_default=True)
@click.option(
    "--save", type=click.Path(path_type=Path), metavar="PATH", help="Write the spec that it ran to this new file."
)
def command(model: str, form: str, save: Path | None, verify: bool, **given: Any) -> None:
    """Find the cheapest layout for a model, with no spec to write.

    It searches both aggregated serving and disaggregated prefill and decode pools. The exit status is 1 when
    no search finds a layout within the limits, or `--verify` rejects the best.
    """
    from infer._api.planning.plans import fewest_chips, planned
    from infer._api.planning.request import Request
    from infer._render import progress

    if save is not None and save.exists():
        raise error(f"{save} exists already", help="give `--save` another name")
    if save is not None and not save.parent.is_dir():
        raise error(f"there is no folder {save.parent}", help="make it first, or give `--save` another path")
    request = Request.of(model, **given)
    with progress.shown() as on_progress:
        plan = planned(request, save, on_progress, verify)
    if save is not None:
        write_atomically(save, plan.spec)
    write(_rendered(plan, request, form))
    if plan.best is None:
        with progress.shown() as on_progress:
            enough, most = fewest_chips(request, on_progress)
        if enough:
            click.echo(f"It found a layout on {enough:,} chips. Plan again with --max-chips {enough}.", err=True)
        else:
            click.echo(f"It found no layout on up to {most:,} either.", err=True)
    if save is not None:
        spec = shlex.quote(str(save))
        then = f"infer explain {spec} chosen, or infer export {spec} chosen --to ENGINE"
        then = then if plan.best else f"infer compile --method local {spec}"
        click.echo(printable(f"Wrote {save}. Next: {then}"), err=True)
    misses = plan.verification.misses if plan.verification else {}
    for metric, share in misses.items():
        if metric == "attainment":
            short = f"In the simulator, the requests that meet the SLOs are {100 * share:.1f} points too few"
            click.echo(f"{short}. Raise --percentile, and plan again.", err=True)
            continue
        advice = f"Lower --{metric} by as much, and plan again"
        click.echo(f"In the simulator, mean {metric} is {share:.0%} above its SLO. {advice}.", err=True)
    raise click.exceptions.Exit(0 if plan.best and not misses else 1)


def _rendered(plan: "Plan", request: "Request", form: str) -> Iterable[str | bytes]:
    import attrs

    from infer._render.plans import conclusion
    from infer._render.results import sections

    if form == "json":
        from infer._render import as_json

        more = {"verification": attrs.asdict(plan.verification)} if plan.verification else {}
        return as_json.written(plan.results, intervals={plan.best: plan.intervals} if plan.best else {}, **more)
    if form == "csv":
        from infer._render import as_csv

        return as_csv.written(plan.results)
    shown = [*sections(plan.results), conclusion(plan, request)]
    if plan.verification:
        from infer._render import simulation

        shown += simulation.sections(plan.verification.simulation)
    return drawn(shown, form)
