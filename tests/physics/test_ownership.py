"""The price of an owned chip, by hand."""

import pytest

import infer
from infer.dsl.resolution.points import Point
from support import errors

BOUGHT = """
chip bought : b200 {
  lifetime = 4 year
  node_size = 8
  ownership {
    purchase = 50_000 USD
    interest = 10 %
    host_power = 780 W
    pue = 1.3
    electricity = 0.09 USD/kWh
    hosting = 150 USD/kW/month
  }
}
"""
RUNNING = 1.78 * 1.3 * 0.09 + 1.78 * 150 / 730


def chip(members=""):
    document = infer.loads(f"{BOUGHT}\nchip it : bought {{ {members} }}")._document
    return document.node(Point(document.scope.names["it"]))


def test_yearly_payments_repay_the_purchase():
    payment = (chip().at("price") - RUNNING) * 8760
    debt = 50_000
    for _ in range(4):
        debt = debt * 1.1 - payment
    assert debt == pytest.approx(0, abs=1e-4)
    assert chip().at("price_basis") == "owned" and chip().at("price_source") is None


def test_without_interest_the_purchase_is_spread_evenly():
    assert chip("ownership.interest = 0").at("price") == pytest.approx(50_000 / 35_040 + RUNNING)


def test_a_later_price_comes_before_the_derived_one():
    assert chip("price = 3 USD/h").at("price") == 3


def test_a_price_and_an_ownership_in_one_block_are_refused():
    assert "exclude each other" in errors("chip c : b200 { price = 3 USD/h, ownership { purchase = 1 USD } }")
