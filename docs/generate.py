"""Write the reference pages that are made from the code. Usage: python docs/generate.py"""

import inspect
import re
from pathlib import Path

from modelintake.core import limits, text
from modelintake.core.codes import CODES, EFFECTS, Effect

MARK = "<!-- Made by `make docs` from {}. Edit that file, not this one. -->"
HEADINGS = {Effect.REFUSE: "Refusals", Effect.HOLD: "Holds", Effect.FAIL: "Failures", Effect.NOTE: "Notes"}


def findings() -> str:
    lines = [MARK.format("daemon/modelintake/core/codes.py"), "# Finding codes", ""]
    lines += [
        "Each finding has a code, a file, a reason and a next step. The worst finding sets the verdict.",
        "The next step in a result fits its case, and may differ from the usual one here.",
        "`modelintake explain CODE` prints an entry on the box.",
    ]
    for effect, heading in HEADINGS.items():
        lines += [
            "",
            f"## {heading}",
            "",
            EFFECTS[effect],
            "",
            "| Code | Meaning | Next step |",
            "|---|---|---|",
        ]
        lines += [f"| `{name}` | {c.meaning} | {c.fix} |" for name, c in CODES.items() if c.effect is effect]
    return "\n".join(lines) + "\n"


def bounds() -> str:
    lines = [MARK.format("daemon/modelintake/core/limits.py"), "# Limits", ""]
    lines += [
        "Every read of outside data has a limit. A model past one is refused as `over-limit`, with the limit",
        "in the message. The [policy](policy.md) sets the size of a model and of the quarantine.",
    ]
    source = inspect.getsource(limits)
    for heading, body in re.findall(r"^## (.+)\n((?:(?!##).*\n)+)", source, re.MULTILINE):
        lines += ["", f"## {heading}", "", "| Limit | Of | Name in the code |", "|---|---|---|"]
        for name, what in re.findall(r"^([A-Z_]+) = [^#]*# (.+)", body, re.MULTILINE):
            lines.append(f"| {amount(name, getattr(limits, name))} | {what} | `{name}` |")
    return "\n".join(lines) + "\n"


def amount(name: str, value: int) -> str:
    if not name.endswith("BYTES"):
        return f"{value:,} s" if name.endswith("SECONDS") else f"{value:,}"
    if value % 1000**2 == 0:
        return text.size(value).replace(".0", "")
    units = (("GiB", limits.GIB), ("MiB", limits.MIB), ("KiB", limits.KIB), ("bytes", 1))
    return next(f"{value // size:,} {unit}" for unit, size in units if value % size == 0)


PAGES = {"findings.md": findings, "limits.md": bounds}

if __name__ == "__main__":
    for page, make in PAGES.items():
        Path(__file__).with_name(page).write_text(make())
