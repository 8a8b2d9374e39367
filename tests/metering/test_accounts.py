"""From raw records to a row of costs."""

from types import SimpleNamespace

import numpy as np
import pytest

from carbonbench.metering.accounts import JobAccount, Pricing
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.metering.ledger import Ledger
from carbonbench.metering.raw import ShardRaw
from carbonbench.metering.sensors.model import PowerModel
from carbonbench.metering.settings import Prices
from carbonbench.stats.repeats import spreads

CARBON = CarbonFactor(400, 1.2, "a test")
CPU_ONLY = PowerModel(5, 0, {"host": ""})


def read(times, values, part="gpu", kind="power"):
    channel = {"name": "it", "part": part, "kind": kind, "unit": 1}
    rows = [[value] for value in values]
    return {"sensor": "any", "step_s": 0.1, "channels": [channel], "times": times, "values": rows}


def meter(episode, began, ended, **costs):
    own = Ledger().read() | {"seconds_adapt": ended - began} | costs
    return {"episode": episode, "worker": 0, "window": [began, ended], "costs": own}


def account(meters, readings=(), power=CPU_ONLY, start_ups=(), **rates):
    raw = ShardRaw(meters=meters, readings=readings, start_ups=start_ups)
    found = JobAccount(raw.readings, power, Pricing(CARBON, **rates))
    return SimpleNamespace(episodes=found.episodes(raw), fallbacks=found.fallbacks)


def with_gpu(watts=None):
    return PowerModel(5, watts, {"host": "", "gpu": ""})


def test_the_worked_example():
    readings = [read([0, 1, 2, 4], [50, 150, 250, 50])]
    [row] = account(
        [meter(0, 0, 4)], readings, with_gpu(), idle_watts={"gpu": 60}
    ).episodes.values()
    assert [row[cost] for cost in ("joules_gross", "joules", "co2_g")] == pytest.approx(
        [600, 360, 0.048]
    )
    assert CARBON.grams(row["joules_gross"]) == pytest.approx(0.08)
    assert row["energy_delay"] == pytest.approx(360 * 4)


def test_part_of_a_trapezoid():
    times = np.arange(0, 10.01, 0.1)
    ramp = [read(times.tolist(), (10 * times).tolist())]
    row = account([meter(0, 1.23, 7.77)], ramp, with_gpu(), idle_watts={"gpu": 0}).episodes[0]
    assert row["joules"] == pytest.approx(5 * (7.77**2 - 1.23**2))


def steady(watts, part="gpu", kind="power"):
    times = np.arange(0, 12, 0.1)
    values = watts * (times if kind == "counter" else np.ones_like(times))
    return read(times.tolist(), values.tolist(), part, kind)


def test_net_energy_is_signed_and_its_parts_add_up():
    episode = meter(0, 1, 5, cpu_seconds_adapt=2)
    row = account([episode], [steady(50)], with_gpu(), idle_watts={"gpu": 60}).episodes[0]
    found = [row[cost] for cost in ("joules_gpu", "joules_host", "joules", "joules_gross")]
    assert found == pytest.approx([-40, 10, -30, 210])
    sources = [row[f"energy_source{part}"] for part in ("_gpu", "_host", "")]
    assert sources == ["measured", "modelled", "mixed"]


def test_gross_energy_needs_no_baseline_and_is_never_negative():
    short = [meter(0, 1, 1.005), meter(1, 1.3, 1.305)]
    rows = account(short, [steady(50)], with_gpu(), idle_watts={"gpu": 900}).episodes.values()
    assert [row["joules_gross"] for row in rows] == pytest.approx([0.25, 0.25])
    unknown = account(short, [steady(50)], with_gpu()).episodes[0]
    assert (unknown["joules"], unknown["joules_gross"]) == (None, pytest.approx(0.25))


def test_an_unknown_part_makes_the_total_null():
    row = account([meter(0, 1, 5, cpu_seconds_adapt=2)], [], with_gpu()).episodes[0]
    unknown = ("joules", "joules_gross", "joules_gpu", "co2_g", "energy_delay", "energy_source")
    assert ([row[name] for name in unknown], row["joules_host"]) == ([None] * 6, 10)


def test_a_spoilt_window_falls_back_to_the_model():
    counter = steady(40, "host", "counter")
    counter["values"][30] = [None]
    meters = [meter(0, 1, 5, cpu_seconds_adapt=3), meter(1, 5, 9)]
    found = account(meters, [counter], idle_watts={"host": 10})
    assert found.fallbacks == {0}
    assert [(row["joules"], row["energy_source"]) for row in found.episodes.values()] == [
        (15, "modelled"),
        (pytest.approx(120), "measured"),
    ]


def test_an_episode_that_failed_before_its_window_cost_nothing():
    never_began = meter(1, 5, 5) | {"window": None}
    found = account([meter(0, 1, 5), never_began], [steady(70)], with_gpu(), idle_watts={"gpu": 60})
    assert [(row["joules"], row["energy_source"]) for row in found.episodes.values()] == [
        (pytest.approx(40), "mixed"),
        (0, None),
    ]


def test_start_up_is_loading_and_what_the_first_episode_costs_more():
    start = {
        "loading": {"window": [0, 8], "cpu_seconds": 6},
        "warm_up": {"window": [8, 11], "cpu_seconds": 3},
    }
    row = account([meter(0, 11, 12, cpu_seconds_adapt=1)], start_ups=[start]).episodes[0]
    assert (row["seconds_startup"], row["joules_startup"], row["joules"]) == (10, 40, 5)


def test_prices():
    prices = Prices(
        device_hour=3.6, million_input_tokens=2, million_cached_tokens=1, million_output_tokens=10
    )
    # A prefix of 100 runs once, then 3 queries of 10 tokens each generate 5.
    counts = {"tokens_adapt": 100, "tokens_infer": 45, "tokens_generated_infer": 15}
    episode = meter(0, 0, 2, **counts, tokens_stateless_infer=345)
    expected = 0.002 + (130 * 2 + 200 * 1 + 15 * 10) / 1e6
    assert account([episode], prices=prices).episodes[0]["usd"] == pytest.approx(expected)
    assert account([episode]).episodes[0]["usd"] is None
    uncounted = [meter(0, 0, 2, tokens_adapt=None)]
    assert account(uncounted, prices=prices).episodes[0]["usd"] is None
    assert account(uncounted, prices=Prices(device_hour=3.6)).episodes[0]["usd"] == 0.002


def test_local_work_without_a_price_is_not_free():
    def usd(**prices):
        return account([meter(0, 0, 2)], prices=Prices(**prices)).episodes[0]["usd"]

    rates = {"million_input_tokens": 1, "million_output_tokens": 1}
    assert usd(hosted={"remote": rates}, limit_usd=5) is None
    assert usd(hosted={"remote": rates}, device_hour=0) == 0
    assert Prices(**rates).usd(2, 100, 100, 0) == 1e-4


def test_repeats_separate_the_sources_of_variance():
    rng, seeds = np.random.default_rng(0), np.array([0, 0, 0, 1, 2])
    own = 5 * rng.normal(size=(4000, 1)) + 2 * rng.normal(size=(4000, 3))[:, seeds]
    values = own + 0.5 * rng.normal(size=own.shape)
    found = spreads(values.ravel(), np.repeat(range(4000), 5), np.tile(seeds, 4000))
    assert found == pytest.approx((0.5, 2, 5), rel=0.04)


def test_a_measured_call_is_billed_to_all_who_made_it():
    """One config draws 100 W for 3 s of a call and 1 s of its own. Another replays the call."""
    call = {"key": "k", "phase": "adapt", "at": 0, "seconds": 3, "cpu_seconds": 3}
    lender = meter(0, 1, 5, seconds_embedding=3) | {"calls": [call]}
    borrower = meter(0, 7, 9.5) | {"calls": [call | {"replayed": True}]}
    times = np.arange(0, 12, 0.1)
    readings = [read(times.tolist(), np.where(times < 6, 100, 40).tolist())]
    raws = [
        ShardRaw(meters=[lender], readings=readings, start_ups=[]),
        ShardRaw(meters=[borrower], readings=readings, start_ups=[], lenders=[[lender]]),
    ]
    pricing = Pricing(CARBON, idle_watts={"gpu": 10})
    first, second = (JobAccount(r.readings, with_gpu(), pricing).episodes(r)[0] for r in raws)
    assert [first["joules_gpu"], second["joules_gpu"]] == pytest.approx([4 * 90, 3 * 90 + 2.5 * 30])
    assert [second["seconds"], second["seconds_embedding"]] == pytest.approx([5.5, 3])
    assert second["energy_source_gpu"] == "measured"

    # A later job computes the same call itself, in 2 s at 40 W, and is billed the first.
    again = meter(0, 7, 9.5) | {"calls": [call | {"seconds": 2}]}
    later = ShardRaw(meters=[again], readings=readings, start_ups=[])
    account = JobAccount(later.readings, with_gpu(), pricing)
    row = account.episodes(later, billed=account.calls(raws[0]))[0]
    assert [row["joules_gpu"], row["seconds"]] == pytest.approx([3 * 90 + 0.5 * 30, 3.5])
