"""The licence, and whichever files no other part has compared."""

from modelintake.compare.opened import Observations, OpenFile, OpenModel
from modelintake.core import filenames, limits, text
from modelintake.core.comparison import LICENCE
from modelintake.formats import card


def compare_files(a: OpenModel, b: OpenModel, account: Observations) -> None:
    across = a.format != b.format
    with account.trying("files", LICENCE):
        ours, theirs = _licences(a), _licences(b)
        said = [text.some(sorted(side)) or "not stated" for side in (ours, theirs)]
        if across and bool(ours) != bool(theirs):
            account.notes.append(f"The licence is {said[0]} in A, and {said[1]} in B.")
        elif ours != theirs:
            account.differs("files", LICENCE, f"It is {said[0]} in A, and {said[1]} in B.")
    old, new = (_rest(model, other, account) for model, other in ((a, b), (b, a)))
    converted = []
    for path in sorted({*old, *new}):
        with account.trying("files", path):
            in_both = path in old and path in new
            if in_both and old[path].sha256 == new[path].sha256:
                continue
            is_own = filenames.is_code_name(path) or path in filenames.OLLAMA_LAYERS  # no converter's work
            if across and (filenames.is_card(path) or not in_both) and not is_own:
                converted.append(path)
            elif in_both:
                account.differs("files", path, "Its content differs.")
            else:
                account.differs("files", path, f"Only {'A' if path in old else 'B'} has this file.")
    if converted:
        account.notes.append(f"One is a GGUF, so these are not compared as files: {text.some(converted)}.")
    for model in (a, b):
        if model.side.left_out:
            names = text.some(model.side.left_out)
            account.notes.append(
                f"The box never installs these files of {model.label}, so they were not read: {names}."
            )


def _rest(model: OpenModel, other: OpenModel, account: Observations) -> dict[str, OpenFile]:
    done = account.covered | {file.path for file in model.weights}
    files = {path: file for path, file in model.files.items() if path not in done}
    # The box keeps no code, so there is some to compare only where both are paths.
    if model.side.code is not None and other.side.code is not None:
        files |= {file.path: OpenFile(file) for file in model.side.code}
    return files


def _licences(model: OpenModel) -> set[str]:
    header = model.gguf()
    stated = [header.text(key) for key in ("general.license", "general.license.name")] if header else []
    for path in filter(filenames.is_card, model.files):
        stated += card.read(model.files[path].read(limits.TEXT_BYTES)).licenses
    return {name.strip().lower() for name in stated if name and name.strip()}
