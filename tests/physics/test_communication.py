"""What each kind of chip takes for a collective of 1 MB, in microseconds. The whole buffer is 10 us on the link."""

import pytest

from infer.plugin import Collective

NODE = "chip.link.node"
TWO_LEVELS = f"{NODE}.span = 4, chip {{ link rack {{ bandwidth = 10 GB/s, latency = 5 us }} }}"


def time(toy, pattern, group, stride=1.0):
    return 1e6 * float(toy.chip.collective(Collective("", pattern, 1e6, float(group), stride), toy.engine).network)


@pytest.mark.parametrize(
    ("members", "pattern", "group", "expected"),
    [
        ("", "all_reduce", 4, 2 * 3 / 4 * 10),
        ("", "all_gather", 4, 3 / 4 * 10),
        ("", "all_to_all", 4, 3 / 4 * 10),
        ("", "send", 2, 10),
        ("chip.link_efficiency = 0.5", "all_reduce", 4, 30),
        ("engine.collective_factor = 2, chip.collective_time = 1 us", "all_reduce", 4, 32),
        ("chip.collective_time = 3 us", "all_reduce", 1, 0),
        ("chip.collective_time = 1 us, engine.collective_delay = 2 us", "all_reduce", 4, 15 + 3),
        ("engine.collective_delay = 2 us", "all_reduce", 1, 0),
        (f"{NODE}.latency = 2 us", "all_reduce", 8, 17.5 + 3 * 2),  # A tree of three levels.
        ("chip { collective_time = 2.5 us, link_softness = 2 }", "all_reduce", 2, 2.5 + 10 + 2 * 5),  # sqrt(2.5 * 10)
        ("chip { collective_time = 2.5 us, link_softness = 2, group_softness = 1 }", "all_reduce", 2, 2.5 + 10 + 5),
        ("chip { collective_time = 3 us, link_softness = 1, group_softness = 2 }", "all_reduce", 16, 21.75 + 4 * 7.5),
        ("chip { collective_time = 5 us, link_softness = 2, group_softness = 1 }", "all_to_all", 2, 5 + 5 + 2 * 5),
        ("chip { link_efficiency = 0.25, group_efficiency = 1 }", "all_reduce", 2, 10 / 0.125),
        ("chip { link_efficiency = 0.25, group_efficiency = 1 }", "all_reduce", 16, 18.75 / 0.5),
        ("chip { link_efficiency = 0.25, group_efficiency = 1 }", "all_gather", 2, 5 / 0.25),
        (f"{NODE}.topology = pcie, chip.group_efficiency = 1", "all_reduce", 2, 10),
        (f"{NODE}.topology = pcie, chip.lacks_peer_access = true", "all_reduce", 4, 2 * 3 * 15),
        ("chip.lacks_peer_access = true", "all_reduce", 4, 15),  # A switch needs no host.
        (f"{NODE} {{ topology = mesh, span = 8 }}", "all_reduce", 2, 10 * 7),  # One wire of seven.
        (f"{NODE} {{ topology = mesh, span = 8 }}", "all_reduce", 8, 17.5),
        (f"{NODE} {{ topology = mesh, span = 2, latency = 1 us }}, chip.link_softness = 2", "all_reduce", 2, 1 + 10),
        # A ring of six hops, at a third of the bandwidth.
        (f"{NODE} {{ topology = pcie, latency = 1 us }}, chip.link_softness = 2", "all_reduce", 4, 6 + 3 * 15),
        (TWO_LEVELS, "all_reduce", 8, 15 + 5 + 100 / 4),  # Each chip takes its quarter to the other node.
        (TWO_LEVELS, "all_to_all", 8, 10 * 3 / 8 + 5 + 100 * 4 / 8),
        (f"{TWO_LEVELS}, chip.network_time = 30 us", "all_reduce", 8, 15 + 30 + 5 + 100 / 4),
        (f"{TWO_LEVELS}, chip.network_time = 30 us", "all_reduce", 4, 15),
        (f"{TWO_LEVELS}, chip {{ network_time = 5 us, link_softness = 1 }}", "all_reduce", 8, 10 + 40 + 20),
        (f"{TWO_LEVELS}, chip.network_time = 30 us", "all_to_all", 8, 10 * 3 / 8 + 30 + 5 + 100 * 4 / 8),
        (f"{TWO_LEVELS}, engine.network_dispatch_factor = 3", "all_to_all", 8, 10 * 3 / 8 + 5 + 3 * 100 * 4 / 8),
        ("chip.dispatch_time = 2 us", "all_to_all", 8, 10 * 7 / 8 + 3 * 2),
        ("chip.dispatch_time = 2 us", "all_reduce", 4, 15),
        ("chip { dispatch_time = 2 us, link_softness = 2 }", "all_to_all", 2, 5 + 2),
        ("engine.collective_factor = 0.5", "all_reduce", 4, 15),  # No factor takes it past the datasheet.
        (f"{TWO_LEVELS}, engine.network_dispatch_factor = 3", "all_reduce", 8, 15 + 5 + 100 / 4),
    ],
)
def test_a_gpu(toy, members, pattern, group, expected):
    assert time(toy(members), pattern, group) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("members", "pattern", "group", "expected"),
    [
        # A wire has a quarter of the link, and moves the buffer in 40 us. Sixteen chips are 4 x 4.
        ("", "send", 2, 1 + 40),
        ("", "all_gather", 2, 1 + 40 / 2),
        ("", "all_gather", 16, 6 + 40 * 15 / 16 / 2),
        ("", "all_reduce", 16, 12 + 2 * 40 * 15 / 16 / 2),
        ("", "all_to_all", 16, 6 + 40),
        ("", "all_to_all", 64, 14 + 80),
        ("chip.collective_time = 3 us", "all_reduce", 1, 0),
        ("chip.wraparound = 4", "all_gather", 16, 4 + 40 * 15 / 16 / 4),
        ("chip { dimensions = 3, wraparound = 4 }", "all_gather", 64, 6 + 60 * 63 / 64 / 6),
        ("chip { collective_time = 3 us, link_efficiency = 0.5 }, engine.collective_factor = 2", "send", 2, 2 * 84),
        ("chip.collective_time = 3 us", "all_gather", 4, 3 + 2 + 40 * 3 / 4 / 2),
        (TWO_LEVELS, "all_gather", 8, 2 + 15 + 5 + 100 / 2 / 4),
    ],
)
def test_a_tpu(toy, members, pattern, group, expected):
    assert time(toy(f"chip = toy_tpu, {NODE}.latency = 1 us, {members}"), pattern, group) == pytest.approx(expected)


def test_a_wafer(toy):
    wafer = toy(f"chip = toy_wafer, {NODE}.latency = 1 us, engine.collective_factor = 2")
    assert time(wafer, "all_reduce", 4) == pytest.approx(2 * (2 + 15))


def test_chips_that_lie_a_node_apart_use_the_outer_link(toy):
    assert time(toy(TWO_LEVELS), "send", 2, stride=4.0) == pytest.approx(5 + 100)
