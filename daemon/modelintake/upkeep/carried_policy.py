"""The policy that a trust update carries: whether this box takes it, and writing it as root."""

import os
import stat
from typing import NamedTuple

from modelintake.core import limits
from modelintake.core.errors import Declined, PolicyError
from modelintake.core.evidence import TRUST_POLICY_FILE
from modelintake.policy import shared
from modelintake.policy.load import parse_policy
from modelintake.system.files import decode, read_bounded, write_durably
from modelintake.system.root import Root
from modelintake.trust.store import UpdateMark


class NewPolicy(NamedTuple):
    old: bytes
    new: bytes
    lines: list[str]  # the differences; with none, the file is left as it is
    passed_over: list[str]  # the keys that it gives, and that keep the box's other value


def plan(root: Root, text: str, mark: UpdateMark) -> NewPolicy:
    """Raises Declined if the signer may not send a policy, or may not send this one."""
    old = read_bounded(root.policy, limits.POLICY_BYTES)
    own = parse_policy(decode(old), str(root.policy))
    if not own.signer(mark.signer).policy_updates:
        raise Declined(
            f"{mark.signer} may not send this box a policy. To allow it, put `policy_updates: true` beside "
            f"that signer's `trust_updates` in {root.policy}."
        )
    heading = (
        f"From trust update {mark.serial} of {mark.signer}. The file before it is {root.policy.name}.old."
    )
    try:
        shared.check(text, TRUST_POLICY_FILE)
        new = shared.merged(decode(old), text, heading)
    except PolicyError as error:
        raise Declined(" ".join(error.problems)) from None
    if len(new.encode()) > limits.POLICY_BYTES:
        raise Declined("With this box's own settings it would be too large.")
    lines = shared.differences(own, parse_policy(new))
    return NewPolicy(old, new.encode(), lines, shared.passed_over(own, text))


def write(root: Root, policy: NewPolicy) -> None:
    """Replace the file in one step, with its owner and mode. Raises OSError."""
    path = root.policy.resolve()
    facts = path.stat()
    for place, data in ((root.policy.with_suffix(".yaml.old"), policy.old), (path, policy.new)):
        write_durably(place, data, stat.S_IMODE(facts.st_mode))
        os.chown(place, facts.st_uid, facts.st_gid, follow_symlinks=False)
