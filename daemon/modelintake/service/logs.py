"""One event for each step and verdict, rendered for the journal, as JSON, or for a terminal."""

import logging
import os
import sys
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

import structlog

from modelintake.core.text import printable
from modelintake.service import catalog
from modelintake.system import systemd

Log = structlog.typing.FilteringBoundLogger

# journald may be set to drop priority 7, and would lose the ledger's heads.
_PRIORITIES = {"error": 3, "warning": 4, "info": 6, "debug": 6}


class _Lines:
    """Standard error, unbuffered. A line that a closed terminal or a full disk cannot take is lost."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            data = f"{line}\n".encode(sys.stderr.encoding, "backslashreplace") if sys.stderr else b""
            while data:
                data = data[os.write(sys.stderr.fileno(), data) :]

    debug = warning = error = info


def open_log(style: str) -> Log:
    """`style` is "journal", "json", "text", or "auto" for the journal under systemd and text elsewhere."""
    if style == "auto":
        style = "journal" if systemd.journal_connected() else "text"
    renderers: dict[str, list[Any]] = {
        "journal": [_to_journal],
        "json": [structlog.processors.TimeStamper(fmt="iso"), structlog.processors.JSONRenderer()],
        "text": [structlog.processors.TimeStamper(fmt="%Y-%m-%d %H:%M:%S", utc=False), _to_text],
    }
    log: Log = structlog.wrap_logger(
        _Lines(),
        processors=[structlog.processors.add_log_level, _escape, *renderers[style]],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.INFO if style == "text" else logging.DEBUG
        ),
    ).bind()
    return log


def _escape(_: object, __: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    return {key: printable(v) if isinstance(v, str) else v for key, v in event.items() if v is not None}


def _to_text(_: object, __: str, event: MutableMapping[str, Any]) -> str:
    return f"{event['timestamp']} {event['level']:<7} {event['event']}"


def _to_journal(_: object, __: str, event: MutableMapping[str, Any]) -> str:
    message, level = event.pop("event"), event.pop("level")
    fields = {
        f"MODELINTAKE_{key}": ",".join(v) if isinstance(v, list) else str(v) for key, v in event.items()
    }
    if explained := catalog.message_id(event.get("kind"), event.get("verdict")):
        fields["MESSAGE_ID"] = explained
    systemd.journal_send(message, _PRIORITIES[level], fields)
    raise structlog.DropEvent
