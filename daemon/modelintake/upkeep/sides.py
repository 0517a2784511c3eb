"""An installed model or an intake, as one side of a comparison."""

from msgspec.structs import replace

from modelintake.core.comparison import Side, SideFile
from modelintake.core.errors import UsageError
from modelintake.core.model import Use
from modelintake.store.store import Store
from modelintake.upkeep.lookup import find


def kept_side(store: Store, which: str) -> Side:
    """`which` is an ID or a name. Raises UsageError unless the box still has the model's files."""
    ledger = store.ledger
    try:
        record = find(ledger, which)
    except UsageError:
        raise UsageError(
            f"There is no path, intake or model {which}. `modelintake list --all` shows what the box has."
        ) from None
    name = f"{record.result.name} (intake {record.id})"
    binding, model = ledger.binding(record.result.name), ledger.model_under(record.result.name)
    if model and binding and binding.current == record.id:
        side = replace(Side.installed(model), name=name)
        if ledger.is_damaged(model.tree):  # then the recorded hashes say nothing of the files
            return replace(side, files=tuple(replace(file, sha256=None) for file in side.files))
        return side
    kept = ledger.kept(record.id)
    facts = ledger.facts(record.id) if kept else None
    files = facts.files(*Use) if facts else []
    if not files or any(file.sha256 not in kept for file in files):
        raise UsageError(
            f"The box keeps no model from intake {record.id}; `modelintake show {record.id}` says why. "
            "Give the path of a copy instead."
        )
    places = (store.blobs.path(kept[str(file.sha256)], str(file.sha256)) for file in files)
    return Side(name, tuple(SideFile(f.path, str(at), f.sha256) for f, at in zip(files, places, strict=True)))
