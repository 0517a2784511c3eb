"""Comparing two paths in this process, which spares each test the start of two more."""

from pathlib import Path

from modelintake.compare.models import compare_models
from modelintake.core.comparison import CompareRequest, Side, SideFile


def side(path):
    path = Path(path)
    top = path if path.is_dir() else path.parent
    paths = [one for one in path.rglob("*") if one.is_file()] if path.is_dir() else [path]
    files = (SideFile(str(one.relative_to(top)), str(one)) for one in paths)
    return Side(path.name, tuple(file for file in files if not file.path.startswith(".")))


def compared(a, b):
    return compare_models(CompareRequest(side(a), side(b), weights=True))


def places(found, part="weights"):
    """The rows that are named for each place in one part."""
    return {item.where: item.rows for item in found.differences if item.part == part}
