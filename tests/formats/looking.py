"""Inspect a file or a folder in this process, with its files standing as staged under their own names."""

from pathlib import Path

from modelintake.core import filenames
from modelintake.core.codes import Effect
from modelintake.core.model import Role, Staged, StagedFile
from modelintake.core.tasks import InspectRequest
from modelintake.formats.inspect import inspect


def staged(path):
    folder = Path(path) if Path(path).is_dir() else Path(path).parent
    found = sorted(Path(path).rglob("*")) if Path(path).is_dir() else [Path(path)]
    files = []
    for number, file in enumerate(filter(Path.is_file, found)):
        name = file.relative_to(folder).as_posix()
        aside = filenames.is_code_name(name) or filenames.is_refused_weights_name(name)
        role = Role.ASIDE if aside else Role.CONTENT
        files.append(StagedFile(name, name, role, file.stat().st_size, f"{number:064x}", name))
    return str(folder), Staged("sample", ".", tuple(files))


def look(path):
    return inspect(InspectRequest(*staged(path)))


def everything(inspection):
    return [
        *inspection.findings,
        *(item for template in inspection.templates for item in template.refusals + template.holds),
    ]


def problems(path):
    return [item for item in everything(look(path)) if item.effect is not Effect.NOTE]


def assert_clean(path):
    assert everything(look(path)) == []


def assert_only(path, code, words="", file=None):
    """The model has this one kind of finding and no other. Gives the one that says `words`."""
    found = everything(look(path))
    assert {item.code for item in found} == {code}, found
    saying = [item for item in found if words in f"{item.message} {item.fix}" and file in (None, item.file)]
    assert saying, found
    return saying[0]
