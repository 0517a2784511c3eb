"""Telling the journal each new head of the ledger."""

import os

from modelintake.store.chain import Link


def to_journal(link: Link) -> None:
    from modelintake.system import systemd

    if os.path.exists(systemd.JOURNAL_SOCKET):
        event = link.event
        message = f"Ledger head {link.head} ({event.kind} by {event.actor})"
        systemd.journal_send(message, 6, {"MODELINTAKE_KIND": "ledger", "MODELINTAKE_HEAD": link.head})
