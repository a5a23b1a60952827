"""Measurements that no server can have given, which mostly come from a wrong unit."""

from collections.abc import Mapping

from infer.compiler.measurements.tables import UnusableError

# The possible range of each time, in seconds. Wafers, the fastest servers, take about 0.3 ms for a token.
_POSSIBLE = {"ttft": (1e-3, 3600.0), "tpot": (2e-4, 5.0)}
# The accepted range of measured throughput, over what the load implies.
_ABOVE_THE_LOAD = 1.3
_BELOW_THE_LOAD = 0.6
_BELOW_A_SHORT_LOAD = 0.25  # In a round or two, clients with short replies idle while the last ones finish.


class WrongUnitError(UnusableError):
    """A time that is impossible by itself, which casts doubt on its whole column."""


def check(measured: Mapping[str, float], figures: Mapping[str, float]) -> None:
    """`measured` is by metric, in JSON units, and `figures` by column."""
    _check_times(measured)
    if "throughput" in measured and "output_tokens" in figures:
        if "request_rate" in figures:
            _check_open_load(measured["throughput"], figures)
        elif "concurrency" in figures and "tpot" in measured:
            _check_littles_law(measured, figures)


def _check_times(measured: Mapping[str, float]) -> None:
    for metric, (least, most) in _POSSIBLE.items():
        value = measured.get(metric, least)
        if value < least:
            raise WrongUnitError(f"a {metric} of {value * 1e3:g} ms is too short to be true; is it in seconds?")
        if value > most:
            raise WrongUnitError(f"a {metric} of {value:g} s is too long to be true; is it in a smaller unit?")
    if "ttft" in measured and measured["ttft"] < measured.get("tpot", 0) / 5:
        raise WrongUnitError(
            f"a ttft of {measured['ttft'] * 1e3:g} ms is far below its tpot of {measured['tpot'] * 1e3:g} ms, "
            "though a first token takes a step too; is it in seconds?"
        )


def _check_open_load(throughput: float, figures: Mapping[str, float]) -> None:
    offered = figures["request_rate"] * figures["output_tokens"]
    finding = f"its requests ask for {offered:.4g} tok/s, and {throughput:.4g} tok/s were measured"
    if throughput > _ABOVE_THE_LOAD * offered:
        raise UnusableError(f"{finding}; does that count input tokens too?")
    if throughput < _BELOW_THE_LOAD * offered:
        raise UnusableError(f"{finding}; the server was overloaded, or the run too short to settle")


def _check_littles_law(measured: Mapping[str, float], figures: Mapping[str, float]) -> None:
    clients, output, throughput = figures["concurrency"], figures["output_tokens"], measured["throughput"]
    latency = measured.get("ttft", 0) + max(output - 1, 1) * measured["tpot"]
    expected = clients * output / latency
    least = _BELOW_A_SHORT_LOAD if figures.get("rounds", 3) < 3 else _BELOW_THE_LOAD
    finding = f"by Little's law {clients:g} clients at these times get {expected:.4g} tok/s, not {throughput:.4g}"
    if throughput > _ABOVE_THE_LOAD * expected:
        raise UnusableError(f"{finding}; does the throughput count input tokens too, or is a unit wrong?")
    if "ttft" in measured and throughput < least * expected:
        raise UnusableError(f"{finding}; is the throughput for one chip or one user, or is a unit wrong?")
