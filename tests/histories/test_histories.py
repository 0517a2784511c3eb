"""Whole histories of a box, checked step by step against an independent model."""

import pytest

from tests.histories.machine import play_histories

HISTORIES = 28


@pytest.mark.slow
def test_the_box_agrees_with_the_model():
    tally = play_histories(HISTORIES, start=1)
    assert tally["histories"] == HISTORIES
    outcomes = "accepted", "unverified", "name-taken", "denied", "approved rollback"
    assert all(tally[outcome] for outcome in outcomes), tally
