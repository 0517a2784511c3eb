"""The `MESSAGE_ID` of each journal entry that `journalctl -x` explains from modelintake.catalog."""

# By the entry's verdict if it gives one, and otherwise by its kind. An id never changes.
MESSAGE_IDS = {
    "accepted": "8e275b55c10e4a85b4a42a6e143b933b",
    "held": "970edc294110493692cf3bf8e1211aa0",
    "quarantined": "3fac4967ef374a04a98b93f0f5f91a57",
    "failed": "4d2d72e56dc7477495e72cdd0d21c955",
    "withdrawal": "58e12b3a0a6943738835d425c6716f98",
    "lingering": "eca7d99736c043b5bd0f323813d6db08",
    "stick-locked": "f40f215969a3409fb16afc0204570c73",
    "reload-failed": "b6eed3cc32694454bb7265d941431a88",
}


def message_id(kind: str | None, verdict: str | None) -> str | None:
    return MESSAGE_IDS.get((verdict if kind in ("verdict", "reminder") else kind) or "")
