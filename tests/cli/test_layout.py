"""Wrapping and grouping, whatever the text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelintake.cli import layout
from modelintake.cli.findings import print_findings
from modelintake.core import limits
from modelintake.core.findings import finding, tidy

WORD = st.text("ab/-.模", min_size=1, max_size=100)
COMMAND = st.lists(st.text("ab-", min_size=1, max_size=20), min_size=1, max_size=6).map(
    lambda words: f"`{' '.join(words)}`"
)
PIECES = st.lists(WORD | COMMAND, min_size=1, max_size=8)
WIDTH = st.integers(20, 120)


def assert_fitted(lines, pieces, width):
    for line in lines:
        assert layout.columns(line) <= width or line in pieces
    for piece in pieces:
        assert any(piece in line for line in lines)
    assert " ".join(lines).split() == " ".join(pieces).split()


@given(PIECES, WIDTH, st.integers(0, 30))
def test_only_what_cannot_be_split_passes_the_edge(pieces, width, hang):
    assert_fitted(layout.wrap(" ".join(pieces), width, "  ", hang), pieces, width)


@given(st.lists(st.lists(WORD | COMMAND, min_size=4, max_size=4), min_size=1, max_size=5), WIDTH)
def test_a_table_loses_no_cell(rows, width):
    widths = layout.narrowed(rows, width - 2)
    for cells in rows:
        assert_fitted(layout.row(cells, widths, 2, width), cells, width)


@given(st.lists(st.lists(WORD | COMMAND, min_size=3, max_size=3), min_size=1, max_size=5))
def test_a_pipe_gets_the_table_of_a_terminal_that_is_wide_enough(rows):
    widths = layout.natural(rows)
    assert [[line] for line in layout.padded(rows, "  ")] == [layout.row(r, widths, 2, 1000) for r in rows]


@given(PIECES, WIDTH)
def test_a_models_own_text_never_passes_the_edge(pieces, width):
    lines = list(layout.fold(" ".join(pieces), width))
    assert max(map(layout.columns, lines)) <= width
    assert "".join(lines).replace(" ", "") == "".join(pieces).replace(" ", "")


def test_a_path_with_spaces_stays_whole_and_a_wide_letter_takes_two_cells():
    assert layout.wrap("It is in /a b/c d now.", 14, whole=["/a b/c d"]) == ["It is in", "/a b/c d now."]
    assert layout.columns("模型e\u0301") == 5


@pytest.mark.parametrize("count", [4, limits.FINDINGS_PER_CODE + 10])
def test_files_that_share_a_cause_are_one_finding(capsys, count):
    print_findings(tidy(finding("malformed", "It is cut.", file=f"f{n}") for n in range(count)))
    cause, step = capsys.readouterr().out.splitlines()
    assert cause.startswith(f"  malformed: f0, f1, f2 and {count - 3} more file") and "Next:" in step


def test_only_notes_that_need_nothing_share_a_line(capsys):
    notes = [finding(code, f"about {code}") for code in ("renamed", "irregular", "adapter", "closed")]
    print_findings(notes, more="`--full`")
    said = capsys.readouterr().out
    assert "about adapter" in said and "about closed" in said and "about renamed" not in said
    assert said.endswith("  Notes: renamed, irregular. See `--full`.\n")


@pytest.mark.parametrize("command", ["sudo modelintake review 12", "modelintake --root '/a b' status"])
def test_a_command_in_the_daemons_status_line_stays_whole(command):
    assert f"{command}." in layout.wrap(f"1 held: {command}. Safe to remove", 25)
