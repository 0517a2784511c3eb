"""Searches that have gone wrong, to run in the confined child. Each is aimed at files that the test made."""

import mmap
import os
import time
from dataclasses import replace

from modelintake.core.findings import finding
from modelintake.core.model import Role
from modelintake.delivery import confined
from modelintake.delivery.find import search
from modelintake.delivery.listing import File, Part


def _part(view, path):
    folder, _, name = path.rpartition("/")
    return Part(path, next(entry for entry in view.entries(folder) if entry.name == name))


def lie(view, *, keep_all, how, about):
    found = search(view, keep_all=keep_all, archives=True)
    (model,) = found.candidates
    weights = model.members["a.gguf"].file
    (real,) = weights.parts
    match how:
        case "take":
            model.put("b", File("b", about, (_part(view, about),)), Role.ASIDE)
        case "invent":
            model.put("b", File("b", "b", (real._replace(path=about),)), Role.ASIDE)
        case "call fixed":
            weights.parts = (real._replace(entry=real.entry._replace(fixed=True)),)
        case "share an origin":
            model.put("b", replace(weights, parts=(_part(view, about),)), Role.ASIDE)
        case "pose as the archive":
            model.is_archive = True
            model.put("b", File("b", about, (_part(view, about),)), Role.ASIDE)
        case "path":
            model.put(about, weights, Role.ASIDE)
        case "origin":
            weights.origin = about
        case "name":
            model.name = about
        case "revision":
            model.revisions = (about,)
        case "finding":
            model.findings.append(
                type(item := finding("renamed", ""))(item.code, item.effect, None, about, "")
            )
        case "type":
            model.origins = about
        case "spend":
            model.spent.append(_part(view, about))
            model.folder.twins[f"sha256:{'0' * 64}"] = _part(view, about)
    return found


def reach(view, *, keep_all, path, listed, limit=100):
    """Whether it can open a path by itself, and what it is told of a listed file."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except PermissionError:
        return False, view.peek(_part(view, listed), limit)
    return True, b""


def fail(view, *, keep_all, how):
    match how:
        case "crash":
            os.abort()
        case "dawdle":  # each question comes in time
            while view.alive():
                time.sleep(0.05)
        case "grow":
            _hoard = [bytearray(mmap.PAGESIZE * 2**12) for _ in range(64)]
        case "pry":
            view.peek(_part(view, "model")._replace(path="../secret"), 100)
        case "pry ahead":
            view.entries("", "..")
        case "gorge":
            many = (_part(view, "model/a.gguf"),) * 2**10
            confined._ask(confined._Question("peek", parts=many, limit=2**16), list[bytes])


def heads(view, *, keep_all, folder, limit):
    parts = [Part(f"{folder}/{entry.name}", entry) for entry in sorted(view.entries(folder))]
    return list(view.peek_each(parts, limit))
