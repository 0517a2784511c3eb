"""The GGUF files of one model together: whole sets of shards, and which file is the model."""

import re
from collections import Counter, defaultdict

from modelintake.core import filenames, text
from modelintake.core.model import GgufTraits, Inspection
from modelintake.formats.contents import Contents
from modelintake.formats.gguf import traits
from modelintake.formats.gguf.gguf_metadata import Summary
from modelintake.formats.report import quote

_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})\.gguf", re.DOTALL)
_KEEP_NAMES = "Bring every shard of one build, under the name that its publisher gave it."


def describe(contents: Contents, files: dict[str, Summary | None]) -> Inspection:
    """`files` has None for each file that could not be read."""
    sets = defaultdict(list)
    for path in files:
        shard = _SHARD.fullmatch(path)
        sets[(shard[1], int(shard[3])) if shard else (path, 1)].append(path)
    wholes: dict[str, Summary] = {}
    projectors = []
    for (stem, count), paths in sets.items():
        parts = {path: part for path in paths if (part := files[path])}
        is_whole = _check_shards(contents, stem, count, parts, paths)
        if not (first := parts.get(paths[0])):
            continue
        if first.kind == "imatrix":
            for path in paths:
                contents.leave_out(path, "An importance matrix is used to quantise a model, not to run it.")
            continue
        if is_whole:
            _check_whole(
                contents, paths[0], first, [name for part in parts.values() for name in part.tensors]
            )
        wholes[paths[0]] = first
        projectors += paths if first.kind == "projector" else []
    models = [path for path in wholes if path not in projectors]
    if len(models) > 1:
        fix = "Keep `mmproj` only in the names of projectors, and bring each model as a file of its own."
        contents.report(models[1]).add("malformed", f"This is a second model, beside {models[0]}.", fix)
    if not (main := next(iter(models or wholes), None)):
        return Inspection()
    summary, shards = wholes[main], next(paths for paths in sets.values() if main in paths)
    assert summary.kind != "imatrix"
    own = {path: wholes[path].traits for path in projectors if path in wholes and models}
    whole = traits.of_model([part.traits for path in shards if (part := files[path])], own)
    for path, projector in own.items():
        if not projector.fits(whole):
            widths = f"a width of {projector.width:,}, and this one has {whole.width:,}"
            why = f"This projector is for a model with {widths}, so it is left out."
            for part_path in next(paths for paths in sets.values() if path in paths):
                contents.drop(part_path, why)
    if summary.kind == "model" and not contents.report(main).refusals:
        _note_lacks(contents, main, whole)
    return Inspection(
        kind=summary.kind,
        architectures=(summary.architecture,) if summary.architecture else (),
        licenses=tuple(summary.licenses),
        license_file=main if summary.licenses else None,
        base=summary.base if summary.kind == "adapter" else None,
        projectors=tuple(path for path in projectors if models and path in contents.uses),
        gguf=whole,
    )


def _note_lacks(contents: Contents, path: str, model: GgufTraits) -> None:
    if model.task != "text" or not model.has_tokenizer or model.not_for_llama:
        return
    if model.expects_images and not (model.projector or model.has_projector):
        contents.report(path).add(
            "irregular",
            "This is a vision model, and it sees no images until it has its projector (an mmproj file).",
            "Bring the two files together. Or add the projector later, with "
            "`modelintake import MMPROJ --name NAME:vision`, where NAME is this model's.",
        )
    if not model.has_template and filenames.OLLAMA_LAYERS.isdisjoint(contents.uses):
        contents.report(path).add(
            "irregular",
            "It has no chat template, so Ollama sends it bare prompts with no stop words, and llama.cpp "
            "guesses a template.",
            "For chat, bring a build that has one, or a Modelfile with a TEMPLATE beside it.",
        )


def _check_shards(
    contents: Contents, stem: str, count: int, parts: dict[str, Summary], paths: list[str]
) -> bool:
    """Whether all are there, readable and in their places."""
    sound = len(parts) == len(paths)
    for path, part in parts.items():
        shard = _SHARD.fullmatch(path)
        named = (int(shard[2]), count) if shard else (1, 1)
        stated = (part.split.number + 1, part.split.parts) if part.split else (1, 1)
        if stated != named:
            sound = False
            code = "malformed" if shard else "incomplete"
            says = f"shard {stated[0]} of {stated[1]}" if part.split else "a whole model"
            contents.report(path).add(code, f"It is {says}, and its name says otherwise.", _KEEP_NAMES)
    if count > 1 and (not parts or any(part.split for part in parts.values())):
        expected = (f"{stem}-{number:05d}-of-{count:05d}.gguf" for number in range(1, count + 1))
        if missing := [path for path in expected if path not in contents.delivered]:
            message = f"{len(missing):,} of the {count:,} shards did not come: {text.some(missing)}."
            contents.report(missing[0]).add("incomplete", message)
    if not sound or len(parts) != count:
        return False
    total = sum(len(part.tensors) for part in parts.values())
    if (split := parts[paths[0]].split) and split.tensors != total:
        message = f"The shards hold {total:,} tensors, and this one says that there are {split.tensors:,}."
        contents.report(paths[0]).add("malformed", message, _KEEP_NAMES)
    return True


def _check_whole(contents: Contents, path: str, first: Summary, tensors: list[str]) -> None:
    report, counts = contents.report(path), Counter(tensors)
    if twice := [name for name, count in counts.items() if count > 1]:
        report.add("malformed", f"The tensor {quote(twice[0])} is in two shards.", _KEEP_NAMES)
    if not tensors:
        holds = "only a vocabulary" if first.has_vocabulary else "no tensors"
        fix = "Bring the GGUF file that holds the model's weights."
        report.add("unsupported-format", f"This is a valid GGUF file, but no model: it holds {holds}.", fix)
    elif first.kind == "model" and not first.architecture and first.has_vocabulary:
        report.add("malformed", "It has no `general.architecture`, so no loader can tell what model it is.")
    elif first.kind == "adapter":
        other = {".lora_a": ".lora_b", ".lora_b": ".lora_a"}
        if alone := [n for n in tensors if n[-7:] in other and n[:-7] + other[n[-7:]] not in counts]:
            report.add("malformed", f"The LoRA tensor {quote(alone[0])} lacks its other half.")
