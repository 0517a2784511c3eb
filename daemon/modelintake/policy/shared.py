"""The part of a policy that a trust update may carry to many boxes, and how it joins a box's own file."""

from collections.abc import Iterator, Mapping
from io import StringIO
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from modelintake.core.errors import PolicyError
from modelintake.core.text import printable, shorten
from modelintake.policy.load import fold, parse_policy
from modelintake.policy.schema import Policy, Signer

Key = tuple[str, ...]

# Only the box's own admin sets these: all that runs, names a place, or gives a signer power over the box.
OWN = (
    "on_verdict",
    "registries",
    "runtimes",
    "drop.folders",
    "signers.*.trust_updates",
    "signers.*.policy_updates",
)
# These describe one machine, so a box keeps its value unless the update gives one.
MACHINE = (
    "min_free_space",
    "max_quarantine_size",
    "usb.enabled",
    "usb.serials",
    "drop.settle",
    "drop.patience",
    "trial.timeout",
)
_MAP, _TEXT = "tag:yaml.org,2002:map", "tag:yaml.org,2002:str"


def check(text: str, where: str) -> Policy:
    """Raises PolicyError unless it is a valid policy that leaves each key of `OWN` at its default."""
    policy = parse_policy(text, where)
    if trespass := [key for key in _set_values(values_of(policy)) if _is_among(key, OWN)]:
        raise PolicyError(
            [
                printable(
                    f"{where}: `{'.'.join(key)}` is each box's own, and no update can set it. Take it out."
                )
                for key in trespass
            ]
        )
    return policy


def merged(own: str, carried: str, heading: str) -> str:
    """The box's new policy file: `carried`, with what is the box's own from `own`. Both are valid."""
    settings = {key: node for key, node in _settings(carried).items() if not _is_among(key, OWN)}
    for key, node in _settings(own).items():
        if _is_among(key, OWN + MACHINE):
            settings.setdefault(key, node)
    text = StringIO()
    YAML(typ="safe", pure=True).serialize(_nested(settings), text)
    result = f"# {printable(heading)}\n{text.getvalue()}"
    before, after = (_set_values(values_of(parse_policy(one))) for one in (own, result))
    if any(before.get(key) != after.get(key) for key in {*before, *after} if _is_among(key, OWN)):
        raise PolicyError(["It could not be joined with this box's own settings."])
    return result


def passed_over(own: Policy, carried: str) -> list[str]:
    """The keys of `OWN` that `carried` gives at their default, where the box has another value."""
    changed = _set_values(values_of(own))
    return [".".join(key) for key in _settings(carried) if _is_among(key, OWN) and key in changed]


def values_of(policy: Policy) -> dict[str, Any]:
    """As the ledger records them."""
    values: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(policy))
    return values


def common(values: Mapping[str, Any]) -> dict[str, Any]:
    """What is the same on all boxes that took one policy: the keys that are not at their default."""
    found = sorted(_set_values(values).items())
    return {".".join(key): value for key, value in found if not _is_among(key, OWN + MACHINE)}


def differences(before: Policy, after: Policy) -> list[str]:
    old, new = _flat(values_of(before)), _flat(values_of(after))
    return [
        printable(f"policy: {'.'.join(key)}: {_shown(was)} -> {_shown(now)}")
        for key in {**old, **new}
        if (was := old.get(key, _default(key))) != (now := new.get(key, _default(key)))
    ]


def _shown(value: object) -> str:
    return value if isinstance(value, str) else shorten(msgspec.json.encode(value).decode(), 2_000)


def _flat(values: Mapping[str, Any], above: Key = ()) -> dict[Key, Any]:
    found: dict[Key, Any] = {}
    for name, value in values.items():
        key = (*above, name.lower())
        found |= _flat(value, key) if isinstance(value, dict) else {key: value}
    return found


_DEFAULTS = _flat(values_of(Policy(1, signers={"*": Signer()})))


def _general(key: Key) -> Key:
    return ("signers", "*", *key[2:]) if key[0] == "signers" else key


def _default(key: Key) -> Any:
    return _DEFAULTS.get(_general(key))


def _set_values(values: Mapping[str, Any]) -> dict[Key, Any]:
    return {key: value for key, value in _flat(values).items() if value != _default(key)}


def _is_among(key: Key, patterns: tuple[str, ...]) -> bool:
    return ".".join(_general(key)) in patterns


def _settings(text: str) -> dict[Key, Node]:
    """Each value as it was typed. A section with nothing in it gives none."""

    def walk(node: Node, key: Key) -> Iterator[tuple[Key, Node]]:
        if key and _general(key) in _DEFAULTS:
            yield key, node
        elif isinstance(node, MappingNode):
            for name, value in node.value:
                yield from walk(
                    value, (*key, name.value.lower() if key == ("signers",) else fold(name.value))
                )

    return dict(walk(YAML(typ="safe", pure=True).compose(text), ()))


def _nested(settings: Mapping[Key, Node]) -> Node:
    if () in settings:
        return settings[()]
    pairs = [
        (
            ScalarNode(_TEXT, name),
            _nested({key[1:]: node for key, node in settings.items() if key[0] == name}),
        )
        for name in dict.fromkeys(key[0] for key in settings)
    ]
    return MappingNode(_MAP, pairs, flow_style=False)
