"""The requests that a deployment serves."""

from typing import TYPE_CHECKING, ClassVar

import attrs

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.dsl.fields import count, quantity, share, text
from infer.dsl.schema import Block, kind

if TYPE_CHECKING:
    from infer.compiler.serving.reuse.sharing import SharedPrefixes

Z_99 = 2.326
"""The 99th percentile of the standard normal distribution."""


@attrs.frozen
class Lengths:
    """How prompts or replies vary, in units of their mean: a uniform factor times a log-normal one."""

    spread: Number
    sigma: Number

    @property
    def square(self) -> Number:
        """The mean square. It is also the mean length of what a token, drawn at random, belongs to."""
        return (1 + self.spread**2 / 3) * jnp.exp(self.sigma**2)

    @property
    def p99(self) -> Number:
        return (1 + 0.98 * self.spread) * jnp.exp(Z_99 * self.sigma - self.sigma**2 / 2)

    def largest_of(self, count: Number) -> Number:
        """The expected maximum of n lengths. The largest of n normals is taken to be normal too.

        Its mean is the quantile at Blom's position (n - 3/8) / (n + 1/4), by Tukey's lambda approximation, which is
        two powers where the exact quantile is a hundred operations in every traced program.
        """
        count = jnp.maximum(count, 1.0)
        rank = (count - 0.375) / (count + 0.25)
        score = 4.91 * (rank**0.14 - (1 - rank) ** 0.14)
        tail = jnp.minimum(jnp.exp(self.sigma * score - self.sigma**2 * (1 - _variance_of_largest(count)) / 2), count)
        return (1 + self.spread * (count - 1) / (count + 1)) * tail

    def variance_of_largest(self, count: Number) -> Number:
        """The relative variance of the maximum of n: a beta variable's if uniform, and otherwise a log-normal's."""
        uniform = 4 * self.spread**2 * count / ((count + 1) ** 2 * (count + 2))
        return uniform + jnp.expm1(self.sigma**2 * _variance_of_largest(count))


def _variance_of_largest(count: Number) -> Number:
    """Of the largest of n standard normals: near 1 / (1 + 0.88 ln n), within 10% up to n = 100."""
    return 1 / (1 + 0.88 * jnp.log(count))


@kind("workload")
class Workload(Block):
    """Lengths, and the load on the whole deployment."""

    sort = "workload"
    rules: ClassVar = {
        "spread == 0 or input_sigma + output_sigma == 0": "lengths are uniform or log-normal: set `spread` or a sigma"
    }
    input: Number = quantity("tok", "The mean whole prompt, with its prefix and earlier turns.", minimum=1)
    output: Number = quantity("tok", "The mean reply.", minimum=1)
    spread: Number = share("Lengths are uniform within this share of their mean, either way.", default=0)
    input_sigma: Number = quantity(
        "", "Prompts are log-normal, and this is the standard deviation of their logarithm.", default=0, maximum=2.0
    )
    output_sigma: Number = quantity(
        "", "Replies are log-normal, and this is the standard deviation of their logarithm.", default=0, maximum=2.0
    )
    max_length: Number = quantity(
        "tok", "The longest request, input and output, where the lengths are log-normal.", minimum=1, unset=0.0
    )
    short_output: Number = quantity(
        "tok",
        "The reply at the 2.5th percentile, which `tpot_p99` depends on. Unset, that of `spread` or `output_sigma`.",
        minimum=1,
        unset=0.0,
    )
    cached: Number = share(
        "A stated hit rate: the share of the input that is found in a prefix cache.",
        default=0,
        excludes=("prefix", "turns"),
    )
    prefix: Number | None = quantity(
        "tok", "Each prompt starts with a shared text of this length.", optional=True, excludes=("cached",)
    )
    prefixes: Number = count("How many such shared prefixes there are, all equally popular.", default=1)
    turns: Number | None = quantity(
        "",
        "Requests in a conversation. Each prompt repeats the last prompt and reply.",
        optional=True,
        minimum=1,
        maximum=10_000,
        excludes=("cached",),
    )
    pause: Number = quantity("s", "The mean time from a reply to its conversation's next turn.", unset=0.0)
    growth: Number = quantity(
        "tok",
        "What a turn adds to the last prompt, with the reply. Unset, each brings as many new tokens as the first.",
        minimum=1,
        unset=0.0,
    )
    images: Number | None = quantity("", "Images in a request, whose tokens come on top of `input`.", optional=True)
    image_width: Number = count("An image's width in pixels.", default=1024)
    image_height: Number = count("An image's height in pixels.", default=1024)
    concurrency: Number = count(
        "A closed load: clients that each wait for their answer (`--max-concurrency`).", unset=0.0, excludes=("rate",)
    )
    rounds: Number = count("The clients all start at once, and each sends this many requests.", unset=0.0)
    rate: Number | None = quantity(
        "req/s",
        "An open load: arrivals at random times (`--request-rate`).",
        optional=True,
        positive=True,
        excludes=("concurrency", "rounds"),
    )
    burstiness: Number = quantity(
        "",
        "The gamma shape of the gaps between open arrivals (`--burstiness`): 1 is Poisson, less is burstier, and 100 "
        "nearly even.",
        default=1,
        minimum=0.01,
    )
    caveat: str | None = text("A warning that is printed with every result on this workload.")
    user_requests: "Workload | None" = None
    """Where a technique has made these calls out of a user's requests. Only those prompts can hit a prefix cache."""

    @property
    def gap_variance(self) -> Number:
        """The relative variance of the gaps between open arrivals. Poisson's is 1."""
        burstiness: Number = added_field(self, "burstiness")
        return 1 / burstiness

    @property
    def length(self) -> Number:
        return self.input + self.output

    @property
    def longest(self) -> Number:
        """A log-normal has no end, so without `max_length` it counts up to its 99th percentile."""
        above = [self.input * (self.inputs.p99 - 1), self.output * (self.outputs.p99 - 1)]
        tail = jnp.where(self.max_length > 0, self.max_length, self.length + jnp.maximum(*above))
        is_tailed = self.input_sigma + self.output_sigma > 0
        return jnp.where(is_tailed, jnp.maximum(tail, self.length), self.length * (1 + self.spread))

    @property
    def inputs(self) -> Lengths:
        """How the prompt tokens that are computed vary."""
        return Lengths(self.spread, self.input_sigma)

    @property
    def prompts(self) -> Lengths:
        """How whole prompts vary, their cached tokens included."""
        return Lengths(self.spread, self.input_sigma)

    @property
    def outputs(self) -> Lengths:
        return Lengths(self.spread, self.output_sigma)

    @property
    def fresh(self) -> Number:
        """The prompt tokens to compute. The last one always is."""
        return jnp.maximum(self.input * (1 - self.cached), 1.0)

    @property
    def hit_rate(self) -> Number:
        return 1 - self.fresh / self.input

    @property
    def prefill_span(self) -> tuple[Number, Number]:
        """The positions between which the computed tokens lie.

        A token drawn at random belongs to a prompt of length E[L²] / E[L], and so lies further in than the mean's.
        """
        return (self.input - self.fresh) * self.inputs.square, self.input * self.inputs.square

    @property
    def balanced(self) -> Number | None:
        """The share of requests that a router sends to the least loaded replica, or None without a router."""
        return None

    @property
    def has_reuse(self) -> bool:
        """Whether the hit rate follows from the traffic. A plugin's own fields of these names do not count."""
        return any(added_field(self, name) is not None for name in ("prefix", "turns"))

    @property
    def needs_prefix_cache(self) -> Number:
        """1 where the engine runs with prefix caching for it, which takes room for more recurrent states."""
        return 1.0 if self.has_reuse else jnp.where(self.fresh < self.input, 1.0, 0.0)

    @property
    def shared(self) -> "SharedPrefixes | None":
        """The prefixes of which the running requests of a DP attention rank hold one copy."""
        return None

    @property
    def short_reply(self) -> Number:
        """The output at the 2.5th percentile, 1.96 standard deviations below the mean of its logarithm."""
        sigma, stated = self.output_sigma, added_field(self, "short_output")
        assumed = self.output * (1 - 0.95 * self.spread) * jnp.exp(-1.96 * sigma - sigma**2 / 2)
        return jnp.where(stated > 0, stated, assumed)

    @property
    def mean_context(self) -> Number:
        """What a decoding sequence has cached. Long replies stay longer, and so weigh more."""
        return self.input + self.output / 2 * self.outputs.square
