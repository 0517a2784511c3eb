"""`--strip-code`: leave out a model's code and the settings that name it. Runs in a confined child.

Nothing here is trusted: the result is inspected like any other model.
"""

import json
from pathlib import Path

from modelintake.core import filenames, limits, text
from modelintake.core.errors import Refusal
from modelintake.core.model import Use
from modelintake.core.tasks import Stripped, StripRequest
from modelintake.formats import jsonfile, remote_code
from modelintake.formats.contents import Contents


def strip_code(request: StripRequest) -> Stripped:
    contents = Contents(request.folder, request.staged)
    dropped = sorted(
        path
        for path in (*contents.files, *contents.aside)
        if filenames.is_code_name(path) or filenames.is_custom_generate(path)
    )
    notes = [f"Code was left out: {text.some(dropped, 20)}."] if dropped else []
    changed = {}
    for number, path in enumerate(contents.paths(Use.COMPANION)):
        if path in dropped or not path.lower().endswith(".json"):
            continue
        try:
            document = jsonfile.parse(contents.read(path, limits.JSON_BYTES), contents.report(path))
            removed = remote_code.remove(contents, path, document)
        except Refusal:
            continue  # inspection says what is wrong with it
        if removed:
            changed[path] = str(number)
            Path(request.out, str(number)).write_bytes(json.dumps(document, indent=2).encode() + b"\n")
            notes.append(f"Settings were removed from {path}: {text.some(removed, 20)}.")
    return Stripped(changed, tuple(dropped), tuple(map(text.printable, notes)))
