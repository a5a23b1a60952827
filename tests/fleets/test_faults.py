"""A bad fleet gets an error with its place, or null with a reason for the affected figures only."""

import pytest

import infer
from infer.dsl.resolution.points import Point
from support import errors


@pytest.mark.parametrize(
    ("members", "told"),
    [
        ("traffic.chat.curve = []", "this list is empty"),
        ("traffic.chat.curve = 50 %", "expected a list"),
        ("traffic.chat.curve = [25, 100]", "at most 1"),
        ("traffic.chat.curve = [0, 0]", "has no load"),
        ("traffic.chat.curve = steps(0, 1, 289)", "the limit is 288"),
        ("traffic.chat.pools = [mian]", "did you mean `main`?"),
        ("traffic.chat.workload.concurrency = 8", "needs an open load"),
        ("pool other : standrad { }", "did you mean `standard`?"),
        ("pool other : flat { }", "`flat` is a fleet"),
        ("pool.main.prefill_replicas = 2", "no separate prefill"),
        ("pool.main.chip.power = none, power_limit = 1 MW", "has no `power`"),
        ("monthly_cost = 5 USD", "is a metric"),
        ("traffic = none", "cannot do without `traffic`"),
    ],
)
def test_errors_have_their_place(flat, members, told):
    message = errors(f"{flat}fleet it : flat {{ {members} }}")
    assert told in message and f"<text>:{flat.count(chr(10)) + 1}:" in message


@pytest.mark.parametrize(
    ("members", "told"),
    [
        ("traffic.chat.target.tpot = 1 ms", "no pool can serve `chat` in any period. On `main`, even an idle replica"),
        ("traffic.chat.target.share = 100 %", "a rare request misses any target; lower `target.share`"),
        ("pool.main.serve : static { batch = 8 }", "set `serve.timeout`"),
        ("traffic.chat.workload.input = 1M", "On `main`, a request of"),
        ("traffic.chat.curve = [5 %, 1], power_limit = 3 kW", "in period 2 (12:00 to 24:00). What ran out: the power"),
        ("traffic.chat.deferrable = true, stock s { chip = h200_sxm, count = 0 }", "20 req/s over the day"),
        ("pool.main.replicas = 99, power_limit = 9 kW", "the stated `replicas` alone take more than the power limit"),
        ("traffic.chat.workload.rate = 1e20 req/s", "too extreme"),
    ],
)
def test_why_names_the_class_the_period_and_what_ran_out(fleet, members, told):
    metrics = fleet(members)
    assert told in metrics.pop("why") and metrics.pop("fits") is False
    assert set(metrics.values()) == {None}


def test_a_tiny_load_still_takes_a_replica(fleet):
    assert fleet("traffic.chat.workload.rate = 1 req/year")["chips"] == 4


def test_tokens_on_free_chips_cost_nothing(fleet):
    metrics = fleet("pool.main.chip.price = 0")
    assert [metrics[f"traffic.chat.{kind}_cost"] for kind in ("uncached", "cached", "output")] == [0, 0, 0]


@pytest.mark.parametrize("chip", ["price_basis = spot", "price_basis = reserved", "ownership.purchase = 30_000 USD"])
def test_an_elastic_pool_of_chips_that_are_paid_for_all_day_gets_a_note(flat, chip):
    spec = infer.loads(f"{flat}fleet it : flat {{ pool.main {{ scaling = elastic, chip {{ {chip} }} }} }}")
    assert any("paid for all day" in note for note in spec.compile(only="it").notes) == ("spot" not in chip)


def test_a_missing_price_nulls_only_what_it_touches(fleet):
    metrics = fleet("""
      traffic.chat.pools = [main]
      pool free : standard { chip.price = none }
      traffic other { workload { input = 9, output = 9, rate = 1 req/s }, pools = [free] }
    """)
    assert metrics["monthly_cost"] is metrics["traffic.other.cost"] is metrics["pool.free.monthly_cost"] is None
    assert metrics["traffic.chat.margin"] and metrics["pool.free.chips"] >= 4 and metrics["power"]


@pytest.mark.parametrize(
    ("members", "metric", "reason"),
    [
        ("pool.main.chip.price = none", "it.traffic.chat.margin", "the chip `h200_sxm` has no `price`"),
        ("traffic.chat.tariff = none", "it.margin", "the class `chat` has no `tariff`"),
        ("traffic.chat.target = none", "it.traffic.chat.attainment", "the class has no `target`"),
        ("pool.main.engine = ideal", "high(it.chips)", "gives a bound"),
    ],
)
def test_a_null_has_its_reason(flat, members, metric, reason):
    (assertion,) = infer.loads(f"{flat}fleet it : flat {{ {members} }}\nassert {metric} > 0").compile().asserts
    assert reason in assertion.why


def test_too_many_fleets_are_refused_before_any_is_solved(flat):
    spec = infer.loads(f"{flat}table t of flat {{ sweep traffic.chat.workload.input in 1..20_000 }}")
    with pytest.raises(infer.SpecError, match="the limit is 10,000"):
        spec.compile(only="t")


@pytest.mark.parametrize("chip", ["chip = wse_3", "chip = sn40l", "chip : h200_sxm { engine = sglang }"])
def test_a_stock_may_be_of_a_chip_whose_engine_reads_its_deployment(flat, chip):
    document = infer.loads(f"{flat}fleet it : flat {{ stock own {{ {chip}, count = 8 }} }}")._document
    assert document.node(Point(document.find("it", "fleet"))).at("stock.own.count") == 8
