"""An inventory as one page, which holds no script and fetches nothing, and as one table."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from modelintake import __version__
from modelintake.audit import pages
from modelintake.audit.events import cell
from modelintake.audit.inventory import Installed, Inventory

_COLUMNS = (
    *("box", "host", "exported", "verified", "policy", "trust_updates", "attention"),
    *("model", "digest", "evidence", "signer", "damaged", "box_key", "head"),
)


def render(inventory: Inventory) -> dict[str, bytes]:
    return {"inventory.html": _page(inventory), "inventory.csv": _table(inventory)}


def _shown(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _page(inventory: Inventory) -> bytes:
    models: dict[tuple[str, str], dict[str, Installed]] = defaultdict(dict)
    for box in inventory.boxes:
        for model in box.models:
            models[model.name.lower(), model.digest][box.label] = model
    concerns = defaultdict(list)
    for concern in inventory.concerns:
        concerns[concern.box].append(concern)
    page = pages.template("inventory.html", value=_shown).render(
        inventory=inventory,
        version=__version__,
        concerns=dict(concerns),
        models=[models[key] for key in sorted(models)],
        policies={box.policy: box.settings for box in inventory.boxes if box.policy},
    )
    return page.encode()


def _table(inventory: Inventory) -> bytes:
    table = io.StringIO()
    writer = csv.DictWriter(table, _COLUMNS, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows({column: cell(value) for column, value in row.items()} for row in _rows(inventory))
    return table.getvalue().encode("utf-8-sig")


def _rows(inventory: Inventory) -> Iterator[dict[str, object]]:
    """One for each model on each box. A box with none, or with a bad export, still gets one."""
    for box in inventory.boxes:
        about: dict[str, object] = {
            "box": box.label,
            "host": box.host,
            "exported": box.time,
            "verified": "yes" if inventory.key_given else "by its own key",
            "policy": box.policy,
            "trust_updates": "; ".join(f"{signer} {serial}" for signer, serial in box.latest.items()),
            "attention": " ".join(one.message for one in inventory.concerns if one.box == box.label),
            "box_key": box.key,
            "head": box.head,
        }
        for model in box.models:
            facts = {"digest": model.digest, "evidence": model.evidence, "signer": model.signer}
            yield {**about, **facts, "model": model.name, "damaged": "yes" * model.damaged}
        if not box.models:
            yield about
    for concern in inventory.concerns:
        if concern.kind == "unverified":
            yield {"box": concern.box, "verified": "no", "attention": concern.message}
