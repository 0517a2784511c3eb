"""Write the reference pages and the schemas that are made from the code. Usage: python -m docs.generate"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, get_args, get_origin

import click
import msgspec

from docs import schemas
from modelintake.cli import SECTIONS, cli
from modelintake.core import limits, text
from modelintake.core.codes import CODES, EFFECTS, Effect
from modelintake.policy.schema import Policy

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
        lines += [row(f"`{name}`", c.meaning, c.fix) for name, c in CODES.items() if c.effect is effect]
    return "\n".join(lines) + "\n"


def bounds() -> str:
    lines = [MARK.format("daemon/modelintake/core/limits.py"), "# Limits", ""]
    lines += [
        "Every read of outside data has a limit. Some only bound a search, a list or a wait. A model past",
        "one of the others is refused, as a rule as `over-limit` and with the limit in the message.",
        "The [policy](policy-keys.md) sets the size of a model and of the quarantine.",
    ]
    source = inspect.getsource(limits)
    for heading, body in re.findall(r"^## (.+)\n((?:(?!##).*\n)+)", source, re.MULTILINE):
        lines += ["", f"## {heading}", "", "| Limit | Of | Name in the code |", "|---|---|---|"]
        for name, what in re.findall(r"^([A-Z_]+) = [^#]*# (.+)", body, re.MULTILINE):
            lines.append(row(amount(name, getattr(limits, name)), what, f"`{name}`"))
    return "\n".join(lines) + "\n"


def amount(name: str, value: int) -> str:
    if not name.endswith("BYTES"):
        return f"{value:,} s" if name.endswith("SECONDS") else f"{value:,}"
    if value % 1000**2 == 0:
        return text.size(value).replace(".0", "")
    units = (("GiB", limits.GIB), ("MiB", limits.MIB), ("KiB", limits.KIB), ("bytes", 1))
    return next(f"{value // size:,} {unit}" for unit, size in units if value % size == 0)


def commands() -> str:
    lines = [MARK.format("each command's file in daemon/modelintake/cli"), "# Commands", ""]
    lines += [
        "`modelintake COMMAND --help` says more. Each takes [`--json`](scripting.md). On an installed box,",
        "put `sudo` before a command that reaches the box. `modelintake --root DIR COMMAND`, or",
        "`MODELINTAKE_ROOT`, keeps the policy, the trust store, the drop folder and the state under DIR, and",
        "needs no root.",
    ]
    top = click.Context(cli)
    for heading, section in SECTIONS.items():
        lines += ["", f"## {heading}", "", "| Command | Does | Options |", "|---|---|---|"]
        lines += [row for name in section for row in command_rows(top, name)]
    return "\n".join(lines) + "\n"


def command_rows(parent: click.Context, name: str) -> Iterator[str]:
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name)
    if isinstance(command, click.Group):
        for inner in command.list_commands(context):
            yield from command_rows(context, inner)
        return
    usage, options = [context.command_path.strip(), *command.collect_usage_pieces(context)[1:]], []
    for option in command.params:
        if isinstance(option, click.Option) and option.name != "as_json":
            term, words = option.get_help_record(context)
            options.append(f"`{term}`: {' '.join(words.split())}")
    yield row(f"`{' '.join(usage)}`", command.get_short_help_str(200), "<br>".join(options))


def policy_keys() -> str:
    lines = [MARK.format("daemon/modelintake/policy/schema.py"), "# Policy keys", ""]
    lines += [
        "[Set the policy](policy.md) says how to change them. `[]` stands for each entry of a list. A size",
        "is written `20GB` or `20 GiB`, and a time `30s`, `10m` or `1h`. Names, licences and architectures",
        "ignore case, and `*` is a wildcard.",
        "",
        "| Key | Takes | Default | Means |",
        "|---|---|---|---|",
    ]
    return "\n".join([*lines, *key_rows(Policy, "")]) + "\n"


def key_rows(section: type, above: str) -> Iterator[str]:
    meanings = schemas.comments(section)
    for field in msgspec.structs.fields(section):
        key, origin, arguments = above + field.name, get_origin(field.type), get_args(field.type)
        step, inner = ".", field.type
        if origin in (tuple, dict):
            step, inner = ("[].", arguments[0]) if origin is tuple else (".NAME.", arguments[1])
        is_section = schemas.is_struct(inner)
        takes = "" if is_section else schemas.for_policy(field.type)["title"]
        yield row(f"`{key}`", takes, default(field), meanings[field.name])
        if is_section:
            yield from key_rows(inner, key + step)


def default(field: msgspec.structs.FieldInfo) -> str:
    value, tag = field.default, get_args(field.type)[1] if get_origin(field.type) is Annotated else None
    if field.required:
        return "required"
    if value in (None, (), msgspec.NODEFAULT) or isinstance(value, msgspec.Struct):
        return ""
    if tag == "size":
        value = text.size(value).replace(".0", "")
    elif tag == "duration":
        value = f"{value}s" if value % 60 else f"{value // 60}m"
    elif isinstance(value, bool):
        value = str(value).lower()
    return ", ".join(f"`{getattr(one, 'kind', one)}`" for one in (value if type(value) is tuple else [value]))


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


FILES = {
    "docs/commands.md": commands,
    "docs/policy-keys.md": policy_keys,
    "docs/findings.md": findings,
    "docs/limits.md": bounds,
    "schemas/policy.schema.json": schemas.policy,
    "schemas/results.schema.json": schemas.results,
}

if __name__ == "__main__":
    for name, make in FILES.items():
        (Path(__file__).parents[1] / name).write_text(make())
