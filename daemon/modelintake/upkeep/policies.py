"""The one policy in force. The daemon and every command act on the same, and the ledger says which."""

import os
from contextlib import suppress
from typing import Any

import msgspec

from modelintake.core.errors import Failure, PolicyError
from modelintake.policy.facts import fingerprint
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.store.store import Store
from modelintake.system import control
from modelintake.system.root import Root

_MARK = "policy"
_ATTEMPTS = 3  # at getting the daemon and the file to agree, while somebody edits it


def usable_policy(root: Root) -> Policy:
    """The policy, if it parses and this process can write to every folder that it names."""
    policy = load_policy(root.policy)
    problems = []
    folders = [(folder, True) for folder in policy.drop.folders]
    folders += [(runtime.dir, False) for runtime in policy.runtimes if runtime.dir]
    for folder, must_exist in folders:
        if not os.path.isdir(folder):
            if must_exist:
                problems.append(f"{root.policy}: the drop folder {folder} does not exist. Make it first.")
        elif os.statvfs(folder).f_flag & os.ST_RDONLY:
            problems.append(
                f"{root.policy}: {folder} is read-only to the daemon. Run `systemctl edit modelintake`, add "
                f"`ReadWritePaths={folder}` under `[Service]`, and restart the service."
            )
        elif not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            problems.append(f"{root.policy}: the daemon's user may not write to {folder}. Change its owner.")
    if problems:
        raise PolicyError(problems)
    return policy


def agreed(root: Root) -> Policy:
    """The policy in the file, once a running daemon has loaded it too. Raises PolicyError."""
    for _ in range(_ATTEMPTS):
        if control.daemon_agrees(root, fingerprint(policy := load_policy(root.policy))):
            return policy
        if problems := control.reload_daemon(root):
            raise PolicyError(
                [*problems, "The daemon rejects this policy, so nothing is admitted or trusted anew."]
            )
    raise PolicyError([f"{root.policy}: the daemon does not read the same policy. Restart it."])


def in_force(root: Root) -> Policy | None:
    """The policy in the file, if it is valid and no daemon runs on another. Waits for nothing."""
    with suppress(PolicyError, OSError):
        if control.daemon_agrees(root, fingerprint(policy := load_policy(root.policy))):
            return policy
    return None


def for_advice(root: Root) -> Policy | None:
    """The policy that the next command would admit by, if it is valid."""
    with suppress(PolicyError):
        return load_policy(root.policy)
    return None


def record(store: Store, policy: Policy) -> None:
    """Make a change of policy an event, with the values that changed."""
    ledger, mark = store.ledger, fingerprint(policy)
    if ledger.mark(_MARK) == mark:
        return
    values: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(policy))
    values["on_verdict"] = values["on_verdict"][:1]  # its arguments may hold a secret
    # A full disk takes no decision either, so the event still comes before any that rests on it.
    with suppress(OSError, Failure), store.change():
        if ledger.mark(_MARK) != mark:
            known = recorded(store)
            changed = {key: value for key, value in values.items() if known.get(key) != value}
            store.note("policy", policy=mark, detail={"changed": changed})
            ledger.set_mark(_MARK, mark)


def recorded(store: Store) -> dict[str, Any]:
    """The values of the policy that was last acted on."""
    known: dict[str, Any] = {}
    for event in store.ledger.chain.of_kind("policy"):
        known |= event.detail["changed"]
    return known
