"""Tampered tokenizers: what one file shows by itself. Most changes show only against the original."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from modelintake.core import limits
from modelintake.formats.report import Report
from modelintake.formats.tokenizers import merges, steps, tables


def check_json(data: bytes, document: Any, report: Report) -> None:
    """`document` is `data` as parsed, and may lack the vocabulary and the merges."""
    if not isinstance(document, dict):
        return
    # Tables of another shape are no tokenizer that the `tokenizers` library loads.
    with suppress(msgspec.DecodeError, OverflowError):
        found = tables.of_json(data)
        _hold(steps.rewrites(document, found), report)
        check_tables(found, report)


def check_tables(found: tables.Tables, report: Report) -> None:
    _hold(merges.disagreements(found), report)


def _hold(faults: Iterable[str], report: Report) -> None:
    for fault in islice(faults, limits.FINDINGS_PER_CODE):
        report.add("tokenizer-tampered", f"The tokenizer {fault}.")
