"""All that a script could rely on in the first release still holds. `tests/contract` has the record."""

import json

import pytest

from fixtures import servers
from tests.contract.record import RECORD
from tests.contract.tour import Tour, units
from tests.support import PROJECT

PROMISED = json.loads(RECORD.read_text())
APART = {"journal", "loader", "units"}


def lost(notes, sections):
    """One line for each recorded fact that the notes lack."""
    return [
        f"{section}: {subject}: {fact}"
        for section in sorted(sections)
        for subject, facts in PROMISED[section].items()
        for fact in facts
        if fact not in notes[section][subject]
    ]


@pytest.mark.slow
def test_commands_flags_exit_codes_fields_findings_policy_keys_and_metrics(box):
    facts = lost(Tour(box).everything(), PROMISED.keys() - APART)
    assert not facts, "\n".join(facts)


@pytest.mark.slow
def test_journal_fields(box):
    assert lost(Tour(box).with_a_journal(), ["journal"]) == []


@pytest.mark.real
def test_the_fields_of_a_trial_and_of_an_answer(box):
    servers.library("torch", "transformers")
    assert lost(Tour(box).with_a_loader(), ["loader"]) == []


def test_unit_names():
    assert lost(units(PROJECT), ["units"]) == []
