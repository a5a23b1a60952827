"""What a reader must know before acting on the figures."""

from collections.abc import Iterable, Iterator, Sequence

from infer.compiler.fleets.blocks import deployments_in, is_fleet
from infer.compiler.fleets.notes import fleet_notes
from infer.compiler.intervals.setups import has_field
from infer.compiler.questions.error_estimates import accuracy_notes
from infer.compiler.runtime.evaluated import chips_of
from infer.compiler.search.refusals import departures, refusals
from infer.dsl.document import Document
from infer.dsl.resolution.dependencies import Dependencies
from infer.dsl.resolution.inner_searches import reaches_of
from infer.dsl.resolution.nodes import Node, Series
from infer.dsl.resolution.questions import Question, Variant
from infer.dsl.resolution.scopes import Declaration
from infer.dsl.terms import Apply, Input, Term, inputs_of

_MAX_NAMED = 4


def notes_on(deployments: Iterable[tuple[str, Node]]) -> tuple[str, ...]:
    """Each note once, with the deployments and fleets that it is about."""
    about: dict[str, dict[str, None]] = {}
    names: set[str] = set()
    bases: dict[str, dict[str, None]] = {}
    for name, subject in deployments:
        names.add(name)
        nodes, of_fleet = deployments_in(subject), fleet_notes(subject) if is_fleet(subject) else ()
        # A fleet's deployments have only one class's workload.
        of_classes = (note for own in subject.children("traffic") for note in (*_length_notes(own), *_caveats(own)))
        for note in (*of_fleet, *of_classes, *(note for node in nodes for note in _own_notes(node))):
            about.setdefault(note, {})[name] = None
        for chip in (chip for node in nodes for chip in chips_of(node)):
            if chip.at("price") is not None:
                bases.setdefault(_basis(chip), {})[chip.label] = None
    notes = [note if len(names) == len(whom) else f"{_listed(whom)}: {note}" for note, whom in about.items()]
    priced = "; ".join(f"{basis.replace('_', ' ')}: {_listed(chips)}" for basis, chips in bases.items())
    if len(bases) > 1:
        notes.append(f"Costs rest on prices of different bases, and do not compare ({priced}).")
    elif bases and "on_demand" not in bases:
        notes.append(f"Costs do not rest on an on-demand rental price ({priced}).")
    return tuple(notes)


def fixed_search_notes(table: Declaration, dependencies: Dependencies) -> Iterator[str]:
    for reach in reaches_of(table, dependencies):
        search, let = reach.search, reach.let
        yield (
            f"`{search.name}` keeps its choices while `{table.name}` changes `{let.name}`, and may miss its "
            f"requirements. To solve it for each value, write `search NAME : {search.name} "
            f"{{ sweep {let.name} in [...] }}`."
        )


def idle_axis_notes(question: Question) -> Iterator[str]:
    """Rows or a pick would show such a value as though their figures were for it."""
    idle = [*dict.fromkeys(axis.name for variant in question.variants for axis in variant.numbers)]
    for variant in question.variants:
        if not idle:
            return
        read = {key for term in _terms(variant) for key in inputs_of(term)}
        idle = [name for name in idle if name not in read]
    for name in idle:
        yield f"`{name}` changes nothing in `{question.name}`: no field reads it, or another setting unsets it."


def _terms(variant: Variant) -> Iterator[Term]:
    yield from (value.term for value in variant.values)
    for field in (field for node in variant.nodes for _, block in node.blocks() for field in block.fields.values()):
        yield from field if isinstance(field, Series) else [field] if isinstance(field, Input | Apply) else ()


def unreached_chip_notes(nodes: Sequence[tuple[str, Node]], document: Document) -> Iterator[str]:
    """A chip that is declared again, as a calibration's is, does not reach a file that does not import it."""
    names = document.scope.names
    for own in (found for found in names.values() if found.sort == "chip"):
        users = dict.fromkeys(
            name
            for name, subject in nodes
            if any(chip.listed == own.name for node in deployments_in(subject) for chip in chips_of(node))
        )
        if missed := [name for name in users if own not in document.dependencies.reached_from(names[name])]:
            yield (
                f"{_listed(missed)}: The chip is the catalogue's `{own.name}`, not that of "
                f"{own.word.span.source.name}. Import that in the file that sets `chip`, or set `chip` again."
            )


def _own_notes(deployment: Node) -> Iterator[str]:
    if deployment.at("workload.concurrency") is None and deployment.at("workload.rate") is None:
        yield "No load is stated, so throughput and cost assume full use."
    yield from _length_notes(deployment)
    yield from _refusals(deployment)
    for chip in chips_of(deployment):
        if chip.at("price") is None:
            yield f"Costs are null: `{chip.label}` has no price. Set `chip.price`."
    yield from _caveats(deployment)
    yield from accuracy_notes(deployment)


def _length_notes(node: Node) -> Iterator[str]:
    cap, prompt, reply = (node.at(f"workload.{name}") for name in ("max_length", "input", "output"))
    if (
        isinstance(cap, float)
        and isinstance(prompt, float)
        and isinstance(reply, float)
        and 0 < cap < prompt + reply - 1
    ):
        yield (
            f"`workload.max_length` = {cap:,.0f} is below the mean request of {prompt + reply:,.0f} tokens, and "
            "shortens none: raise it, or lower `input` and `output`."
        )


def _caveats(node: Node) -> Iterator[str]:
    for path, block in node.blocks():
        if isinstance(caveat := block.at("caveat"), str) and caveat and path[:2] != ("model", "checkpoint"):
            yield f"`{block.label}`: {caveat}"


def _refusals(deployment: Node) -> Iterator[str]:
    """Settings that have numbers here, and that a real engine does not start with."""
    is_dense = not has_field(deployment, "ffn.experts")
    for path in ("shard.expert", "serve.prefill.shard.expert"):
        if is_dense and deployment.at(path) not in (None, 1):
            yield f"`{path}` has no effect, since the model has no MoE experts: remove it."
    certain = [reason for reason, applies in refusals(deployment).items() if applies is True]
    certain += [reason for applies, reason, *_ in departures(deployment) if applies is True]
    for reason in certain:
        yield f"{reason[0].upper()}{reason[1:]}."
    has_slots = deployment.at("lora.adapters") and deployment.at("engine.reserves_expert_adapters")
    if has_slots and not is_dense and not deployment.at("lora.experts"):
        yield (
            "Each LoRA slot has room for the routed experts, which is most of its memory. If the server's "
            "`--lora-target-modules` leaves those out, set `engine.reserves_expert_adapters = false`."
        )
    target, drafter = (deployment.at(f"{path}.vocabulary") for path in ("model", "speculative.model"))
    if isinstance(target, float) and isinstance(drafter, float) and target != drafter:
        yield (
            f"The drafter has a vocabulary of {drafter:,.0f} tokens and the model {target:,.0f}. Unless only their "
            "padding differs, it cannot draft for it: choose a `speculative.model` with the same tokenizer."
        )
    head = deployment.at("speculative.vocabulary")
    if isinstance(target, float) and isinstance(head, float) and head > target:
        yield f"`speculative.vocabulary` is more than the model's {target:,.0f} tokens: lower it."
    speculative = deployment.at("speculative")
    is_mtp = isinstance(speculative, Node) and speculative.kind is not None and speculative.kind.kind == "mtp"
    if is_mtp and deployment.at("model.mtp_layers") == 0 and deployment.at("speculative.lookahead") != 0:
        yield (
            "The model states no `mtp_layers`, and an engine needs such layers to start `speculative : mtp`. Set "
            "`model.mtp_layers` if it has some, or else use `eagle`."
        )
    if _drafter_is_like_a_head(deployment):
        yield (
            "The drafter has one layer of the model's width, like an EAGLE head, and is priced as a model of its own. "
            "If it is such a head, use `speculative : eagle`."
        )


def _drafter_is_like_a_head(deployment: Node) -> bool:
    """The first EAGLE heads can have a plain Llama's config. One that the importer knew for a head has a caveat."""
    drafter = deployment.at("speculative.model")
    if not isinstance(drafter, Node) or drafter.at("caveat") or drafter.at("hidden") != deployment.at("model.hidden"):
        return False
    return [group.at("count") for group in drafter.children("layers")] == [1]


def _basis(chip: Node) -> str:
    return str(chip.at("price_basis"))


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:_MAX_NAMED]) + (f" and {len(every) - _MAX_NAMED} more" if len(every) > _MAX_NAMED else "")
