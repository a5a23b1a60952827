"""The serving engine: its defaults, how it schedules, and its fitted costs."""

from infer.compiler.ir.engine_caching import CachingRules
from infer.compiler.ir.engine_layers import LayerCosts
from infer.compiler.ir.engine_memory import MemoryRules
from infer.compiler.ir.engine_start_up import StartUpRules
from infer.compiler.ir.evidence import Evidence
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.dsl.fields import block, count, flag, quantity, share, text
from infer.dsl.schema import kind

_MOST_BATCH_SIZES = 256


@kind("engine")
class Engine(StartUpRules, MemoryRules, CachingRules, LayerCosts):
    """Serving software."""

    sort = "engine"
    ideal: Number = flag("Run at the datasheet's peaks, with free communication, whatever the chip's kind.")
    source: str | None = text("Where the settings come from.")
    evidence: Evidence | None = block("evidence", "The runs behind its coefficients.", optional=True)

    max_batch: Number = count("The most sequences on one attention rank, where `serve.batch` is unset.", default=1024)
    chunk: Number = quantity("tok", "The default of `serve.chunk`.", default=8192, whole=True, minimum=1)
    memory_fraction: Number = share(
        "The default of `serve.memory_fraction`.", default=0.9, positive=True, excludes=("engine_fraction",)
    )
    reserved_memory: Number = quantity(
        "B", "Memory that the runtime takes within `memory_fraction`.", default="256 MiB"
    )
    activation_copies: Number = quantity("", "Hidden vectors kept for each token of a step.", default=12)
    logit_copies: Number = quantity("", "Rows of 32-bit logits kept for each sequence of a batch.", default=7)
    reserves_output: Number = flag("Admit a request only when the KV cache has room for its whole output.")
    output_reserve: Number = share(
        "Without `reserves_output`, admission keeps room for this share of what is left of each reply.", default=0
    )
    reserve_limit: Number = quantity(
        "tok", "The most tokens of a reply that `output_reserve` counts. Unset, all.", minimum=1, unset=UNLIMITED
    )
    reserves_windows: Number = flag("Sliding-window layers keep KV cache for the full length.")
    mixes_prefill: Number = flag(
        "Chunked prefill shares steps with decoding. Otherwise prefills go first.", default=True
    )
    overlap: Number = share("The share of communication that overlaps kernels, as far as those last.", default=0)
    dispatch_bits: Number = quantity(
        "",
        "Bits of a value in the MoE dispatch. The combine is in 16 bits.",
        default=16,
        excludes=("quantizes_dispatch",),
    )

    slowdown: Number = quantity("", "Scales the whole time of every step.", default=1, positive=True)
    step_time: Number = quantity("s", "CPU time for scheduling and sampling in each step.", default="0.2 ms", fit=0.45)
    sequence_time: Number = quantity("s", "What each sequence of a step adds to `step_time`.", default="5 us", fit=0.4)
    stream_time: Number = quantity(
        "s", "Host time for each sequence of a step, which passes while the chip works.", default="20 us", fit=0.55
    )
    launch_time: Number = quantity(
        "s",
        "CPU launch time per kernel in steps with prefill, which run outside CUDA graphs.",
        default="30 us",
        fit=0.35,
    )
    request_time: Number = quantity(
        "s", "The API server's time for a request, before it reaches the scheduler.", default="10 ms", fit=0.5
    )
    tokenize_time: Number = quantity("s", "What each prompt token adds to `request_time`.", default="2 us", fit=0.35)
    handoff_time: Number = quantity(
        "s", "What separate pools take to hand a request over, besides moving its KV cache.", default=0, fit=0.8
    )
    prefill_pool_factor: Number = quantity(
        "", "Scales the steps of a pool that only prefills, and is set up for that.", default=1, positive=True, fit=0.12
    )
    decode_pool_factor: Number = quantity(
        "", "Scales the steps of a pool that only decodes, and is set up for that.", default=1, positive=True, fit=0.06
    )
    entry_steps: Number = quantity(
        "", "Steps that are under way or already planned when a request arrives.", default=0.5, fit=1.0
    )
    arrival_steps: Number = quantity(
        "", "Requests that are sent together reach the scheduler over this many more steps.", default=1, fit=0.35
    )
    warmup_time: Number = quantity("s", "A stall in the first of a closed load's `rounds`.", default="100 ms", fit=2.0)
    client_warmup_time: Number = quantity(
        "s",
        "What each client of a replica, up to 256, adds to `warmup_time`, as new batch sizes compile.",
        default=0,
        fit=0.6,
    )
    pool_warmup_time: Number = quantity(
        "s", "The stall in the first round of separate pools, as they open their connections.", default=0, fit=1.0
    )
    pool_client_time: Number = quantity(
        "s", "What each client, up to 256, adds to `pool_warmup_time`.", default=0, fit=0.5
    )
    draft_time: Number = quantity("s", "Host time for each draft token of a step.", default=0, fit=0.5)
    verify_share: Number = quantity(
        "",
        "What each draft token adds to a decode step, as a share of it: slower kernels and rejection sampling.",
        default=0,
        fit=0.5,
    )
    acceptance_factor: Number = share(
        "Where `speculative` states no acceptance, the share that it keeps of the drafts that pass on coding prompts.",
        default=1,
        positive=True,
        fit=0.15,
    )
    own_lookahead: Number | None = count(
        "Tokens that a hosted service drafts by itself, unless the deployment has a `speculative` block.",
        optional=True,
        minimum=0,
    )
    own_accepted_length: Number = quantity(
        "", "The tokens that a step gains with `own_lookahead`.", default=1, minimum=1
    )
    rank_alignment: Number = share(
        "With DP attention, the share of the other ranks for whose prompts a prefill is delayed.", default=0.4, fit=1.5
    )
    rank_sync_time: Number = quantity(
        "s",
        "With DP attention, what a step with a prefill adds while the ranks agree on its shape.",
        default=0,
        fit=0.4,
    )
    hold_steps: Number = quantity(
        "", "The most steps for which `rank_alignment` delays a prefill.", default=10, fit=0.8
    )
    holds_beside_decodes: Number = flag("`rank_alignment` delays a prefill only while every rank decodes.")
    micro_batch_tokens: Number = quantity(
        "tok",
        "A pipeline spreads a few prompts over its stages, in chunks of at least this. Unset, it fills `chunk`.",
        minimum=1,
        unset=UNLIMITED,
    )
    micro_batch_imbalance: Number = share(
        "In a pipeline with `mixes_prefill`, the share of the other micro-batches' sequences that join the largest.",
        default=0,
    )
    kernel_factor: Number = quantity("", "Scales the chip's fixed time for a kernel.", default=1, fit=0.35)
    growth_factor: Number = quantity(
        "", "Scales a GPU's `kernel_growth`, since engines have their own kernels for a few tokens.", default=1, fit=0.8
    )
    read_factor: Number = quantity("", "Scales the time in which GEMMs read their weights.", default=1, positive=True)
    matmul_factor: Number = quantity("", "Scales the compute time of dense GEMMs.", default=1, fit=0.06)
    attention_factor: Number = quantity("", "Scales the time of attention.", default=1, fit=0.35)
    expert_factor: Number = quantity(
        "", "Scales the compute time of the MoE experts' grouped GEMMs.", default=1, fit=0.1
    )
    stream_factor: Number = quantity("", "Scales the memory time of norms and the like.", default=1, fit=0.9)
    inner_traffic: Number = quantity(
        "", "Times that kernels between a dense block's GEMMs move a token's inner activations.", default=0, fit=0.5
    )
    collective_factor: Number = quantity(
        "", "Scales the time of all-reduces and other collectives.", default=1, fit=0.18
    )
    collective_delay: Number = quantity(
        "s", "What its own kernels, or NCCL's in their place, add to a GPU's `collective_time`.", default=0, fit=0.3
    )
    expert_traffic: Number = quantity(
        "", "Times that a token is read or written on its way to an expert and back.", default=5, fit=0.5
    )
    routing_spread: Number = share(
        "T tokens touch as many experts as T to this power would under uniform routing.",
        default=0.9,
        positive=True,
        fit=0.04,
    )
    expert_imbalance: Number = quantity(
        "",
        "The busiest expert-parallel rank's extra tokens, for each doubling of `shard.expert`.",
        default=0.1,
        fit=1.3,
    )

    def reserved_share(self, output: Number) -> Number:
        """The share of what is left of each reply for which admission keeps room in the KV cache.

        What is left is uniform on 0 to `output`, so a limit at the share x of that counts x (2 - x) of it.
        """
        counted = jnp.minimum(self.reserve_limit / output, 1.0)
        return jnp.maximum(self.reserves_output, self.output_reserve * counted * (2 - counted))

    def handling(self, prompt: Number) -> Number:
        """What a request with a prompt of that length takes before it reaches the scheduler."""
        return self.request_time + self.tokenize_time * prompt

    def warmup(self, clients: Number) -> Number:
        """The stall in the first round of a replica with that many clients."""
        return self.warmup_time + self.client_warmup_time * jnp.minimum(clients, _MOST_BATCH_SIZES)

    def pool_warmup(self, clients: Number) -> Number:
        """The stall in the first round of separate pools with that many clients in all."""
        return self.pool_warmup_time + self.pool_client_time * jnp.minimum(clients, _MOST_BATCH_SIZES)
