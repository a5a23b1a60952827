"""A fleet works wherever a deployment does. The bill is proportional to the price, which gives known changes."""

import json

import numpy as np
import pytest

import infer
from infer.plugins.traces import TraceTraffic
from support import errors, run


@pytest.fixture
def path(flat, tmp_path):
    members = "traffic.chat.curve = [25 %, 100 %], pool.main.scaling = elastic"
    (tmp_path / "fleet.infer").write_text(f"{flat}fleet it : flat {{ {members} }}")
    return tmp_path / "fleet.infer"


def test_a_table_sweeps_fields_and_lets(flat):
    text = f"""{flat}let night = 1
    fleet it : flat {{ traffic.chat.curve = [night, 1] }}
    table t of it {{
      sweep pool.main.chip.price in [1 USD/h, 2 USD/h], sweep night in [0, 1]
      show [monthly_cost, monthly_revenue, pool.main.chips], show ratio = monthly_revenue / flat.monthly_revenue
    }}
    table plain of it {{ }}"""
    tables = infer.loads(text).compile(only=["t", "plain"]).tables
    for row in tables["t"]:
        assert row["monthly_cost"] == pytest.approx(row["pool.main.chips"] * row["pool.main.chip.price"] * 730)
        assert row["ratio"] == pytest.approx((1 + row["night"]) / 2)
    assert "margin" in tables["plain"].rows[0]


def test_a_continuous_search_finds_the_tariff_that_leaves_a_margin(flat):
    text = f"""{flat}search price of flat {{
      vary traffic.chat.tariff.output in 0.1 USD/Mtok..100 USD/Mtok
      minimize traffic.chat.tariff.output, require margin >= 80 %
    }}
    fleet priced : price {{ }}"""
    assert infer.loads(text).compile(only="priced").fleets["priced"]["margin"] == pytest.approx(0.8, abs=0.002)


def test_a_pool_may_start_from_a_search(flat):
    text = f"""{flat}
    search wide of standard {{ vary shard.tensor in [4, 8], vary shard.replicas in [32], minimize tpot }}
    fleet it : flat {{ pool main : wide {{ }} }}"""
    metrics = infer.loads(text).compile(only="it").fleets["it"]
    assert metrics["chips"] == 8 * metrics["pool.main.peak_replicas"]


@pytest.mark.parametrize("field", ["chip.price", "pool.main.chip.price", "it.pool.main.chip.price"])
def test_set_reaches_a_pool(path, field):
    metrics = infer.load(path, set={field: "1 USD/h"}).compile(only="it").fleets["it"]
    assert metrics["monthly_cost"] == pytest.approx(4 * metrics["pool.main.mean_replicas"] * 730)


def test_json_has_the_metrics_the_day_and_the_intervals(path):
    load = "traffic.chat.workload.rate = 200 req/s"  # Enough replicas that doubt changes their number.
    saved = json.loads(run("compile", path, "--format", "json", "--only", "it", "--set", load).stdout)
    metrics, (night, day) = saved["fleets"]["it"], saved["days"]["it"]
    assert day["hours"] == "12:00 to 24:00" and night["pools"]["main"]["rates"] == {"chat": pytest.approx(50)}
    assert day["pools"]["main"]["chips"] == metrics["chips"] > night["pools"]["main"]["chips"]
    for name in ("monthly_cost", "traffic.chat.tpot"):
        low, high = saved["intervals"]["it"][name]
        assert low < metrics[name] < high


@pytest.mark.parametrize("limit", ["pool.main.replicas = 20", "stock reserved { chip = h200_sxm, count = 80 }"])
def test_what_a_full_pool_cannot_carry_at_an_end_of_the_interval_costs_the_next_pools_price(flat, limit):
    """80 chips cost 3 USD/h, and all others 9. Two pools may round up to a replica more than one does."""
    results = infer.loads(f"""{flat}
        chip twin : h200_sxm {{ compute.bf16 = 1.000001 * h200_sxm.compute.bf16, price = 9 USD/h }}
        fleet one : flat {{ traffic.chat.workload.rate = 200 req/s }}
        fleet two : one {{ pool burst : standard {{ chip = twin }}, {limit} }}""").compile(only=["one", "two"])
    for chips, cost in zip(results.intervals["one"]["chips"], results.intervals["two"]["monthly_cost"], strict=True):
        assert cost / 730 == pytest.approx(80 * 3 + (chips + 2 - 80) * 9, abs=2.01 * 9)


def test_diff_leads_with_the_bill(path):
    before, after = path.with_name("before.json"), path.with_name("after.json")
    run("compile", path, "--only", "it", "-o", before)
    run("compile", path, "--only", "it", "-o", after, "--set", "chip.price=3.3 USD/h")
    result = run("diff", before, after, "--tolerance", "monthly_cost=+5%")
    assert result.exit_code == 1 and result.stdout.startswith("`it`: monthly_cost ") and "(+10.0%)" in result.stdout
    assert run("diff", before, path, "--only", "it").stdout.startswith("Nothing changed.")


def test_a_chip_in_short_supply_is_worth_the_dearer_one_that_it_replaces(flat):
    text = f"""{flat}chip twin : h200_sxm {{ compute.bf16 = 1.000001 * h200_sxm.compute.bf16, price = 5 USD/h }}
    fleet it : flat {{ pool dear : standard {{ chip = twin }}, stock cheap {{ chip = h200_sxm, count = 4 }} }}"""
    explanation = infer.loads(text).explain("it")
    saving = {worth.field: worth.saving for worth in explanation.worths}
    assert saving["stock.cheap.count"] == pytest.approx((5 - 3) * 730, rel=0.01)
    assert saving["traffic.chat.target.tpot"] > 0
    assert explanation.bill["main"] == {"chat": pytest.approx(4 * 3 * 730)}


def test_the_report_draws_the_day(path):
    page = run("compile", path, "--only", "it", "--format", "html").stdout
    assert all(title in page for title in ("Load by class", "Replicas by pool", "Busy and idle chips"))
    assert "12:00 to 24:00" in run("explain", path, "it").stdout


def trace(path, hours):
    times = [3600 * (hour + at / count) for hour, count in enumerate(hours) for at in range(count)]
    path.write_text("time_s,input,output\n" + "".join(f"{time},100,10\n" for time in times))
    return f'fleet it : flat {{ traffic logged : trace {{ file = "{path.as_posix()}" }} }}'


def test_a_trace_gives_the_peak_and_the_curve(flat, tmp_path):
    spec = infer.loads(flat + trace(tmp_path / "day.csv", [36] * 6 + [360] * 6 + [180] * 12))
    rates = [period.pools["main"].rates["logged"] for period in spec.compile(only="it").days["it"]]
    assert rates == pytest.approx([0.01] * 6 + [0.1] * 6 + [0.05] * 12, rel=0.01)
    assert "covers 2.0 hours" in errors(flat + trace(tmp_path / "short.csv", [100, 100]))


def test_a_day_that_is_busier_than_the_mean_day_gets_a_note(tmp_path):
    """Days of 720 and 2,880 requests an hour have a mean of 0.5 a second, and the second has 0.8."""
    trace(even := tmp_path / "even.csv", [36] * 48)
    trace(uneven := tmp_path / "uneven.csv", [720] * 24 + [2880] * 24)
    assert "busiest" not in TraceTraffic(file=str(even)).load()
    assert "a peak of 0.5 req/s. Its busiest hour had 0.8 req/s" in TraceTraffic(file=str(uneven)).load()


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_a_burst_that_chance_does_not_explain_gets_a_note(tmp_path, rate):
    def fields(times):
        (path := tmp_path / f"{len(times)}.csv").write_text(
            "time_s,input,output\n" + "".join(f"{t},9,9\n" for t in times)
        )
        return TraceTraffic(file=str(path)).load()

    steady = np.sort(np.random.default_rng(0).uniform(0, 86_400, round(rate * 86_400)))
    assert "busiest minute" not in fields(steady)
    assert "busiest minute" in fields([*steady, *(steady[0] + np.linspace(601, 659, 60))])


def test_a_later_class_has_its_traces_notes(flat, tmp_path):
    text = flat + trace(path := tmp_path / "day.csv", [36] * 24)
    path.write_text(path.read_text() + "5,100,0\n")
    assert sum("Left out: 1 of" in note for note in infer.loads(text).compile(only="it").notes) == 1
