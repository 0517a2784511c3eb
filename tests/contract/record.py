"""Record what the first release promised. Usage: python -m tests.contract.record

Run it again only after a change to the tour. It never runs today's code.
"""

import json
import re
import tempfile
from pathlib import Path

from tests import releases
from tests.contract.tour import Tour, units

RECORD = Path(__file__).with_name(f"{releases.FIRST}.json")


def offered(box, *command):
    """Each command with its flags, as `--help` lists them."""
    page = box.run(*command, "--help", expect=0).stdout
    options, _, rest = page.partition("\nOptions:\n")[2].partition("\n\n")
    flags = re.findall(r"--?[\w-]+", " ".join(re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", options, re.M)))
    below = re.findall(r"^  (\w+)", rest, re.M)
    if not command:
        yield "modelintake", set(flags) - {"--root"}  # which every line of the tour has
    elif not below:
        yield " ".join(command), set(flags) - {"-h", "--help"}
    for name in below:
        yield from offered(box, *command, name)


def record(folder):
    notes = units(releases.installed() / "source")
    for part in Tour.everything, Tour.with_a_journal, Tour.with_a_loader:
        box = releases.OldBox(folder / part.__name__ / "root")
        try:
            notes |= part(Tour(box))
        finally:
            box.stop()
    for command, flags in offered(box):
        assert notes["flags"].get(command) == flags, f"the tour must run {command} with {sorted(flags)}"
    unchanged = notes["policy"]["every"] & notes["policy"]["least"]
    assert all(re.match(r"version|runtimes|formats", key) for key in unchanged), f"set these: {unchanged}"
    return notes


def essential(facts):
    """Without the fields that a longer path, or a path with its type, implies."""
    stems = {fact: re.sub(":(object|array)$", "", fact) for fact in facts}
    return sorted(
        fact
        for fact, stem in stems.items()
        if not any(other.startswith((f"{stem}.", f"{stem}[", f"{fact}:")) for other in facts)
    )


def as_text(notes):
    """JSON, with one subject a line."""
    sections = (
        f'"{section}": {{\n'
        + ",\n".join(
            f"  {json.dumps(key)}: {json.dumps(essential(subjects[key]))}" for key in sorted(subjects)
        )
        + "\n}"
        for section, subjects in sorted(notes.items())
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        RECORD.write_text(as_text(record(Path(scratch))))
