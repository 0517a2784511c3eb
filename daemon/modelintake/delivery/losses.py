"""Files that stay out of a model though its program may need them. Their notes must not say all is well."""

import posixpath
import re
from collections.abc import Sequence

from modelintake.core import filenames, kinds
from modelintake.core.codes import NOTHING
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role
from modelintake.delivery import identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Listing

_TRAINING_STATE = re.compile(r"training_args|optim|scheduler|rng_state|random_states|scaler|trainer_state")
_HARMONY_VOCABULARY = "o200k_base.tiktoken"


def review(candidate: Candidate, files: Sequence[File], listing: Listing) -> None:
    """`files` are all those in the delivery."""
    if not candidate.is_refused:
        candidate.findings = [_reworded(candidate, item) for item in candidate.findings]
        _name_vocabulary(candidate, files, listing)


def _reworded(candidate: Candidate, item: Finding) -> Finding:
    member = candidate.members.get(item.file or "")
    if item.code != "set-aside" or item.fix != NOTHING or not member or not identify.is_refused(member.file):
        return item
    if _TRAINING_STATE.search(filenames.base_name(member.path)) or _has_twin(candidate, member.path):
        return item
    message = f"{item.message} No safetensors or GGUF file here stands in for it."
    fix = (
        "Whatever the model does with it, such as a head or a voice, will not work on this box. If you need "
        "that, look for a build of the model that has it as safetensors."
    )
    return finding("set-aside", message, file=item.file, fix=fix)


def _has_twin(candidate: Candidate, path: str) -> bool:
    """Whether, going by its name, it is the installed weights over again."""
    folder, name = posixpath.split(path)
    stem = filenames.stem(name).lower()
    is_usual = filenames.GENERIC.fullmatch(stem) or re.match(r"(?:decoder_|encoder_)?model[._]o?q", stem)
    if is_usual or any(map(filenames.ANNEX.fullmatch, folder.split("/"))):
        return True
    if filenames.ending(name) in ("onnx", "onnx_data", "tflite", "mlmodel", "llamafile") and not folder:
        return True  # an export of the whole
    return any(
        member.role is Role.CONTENT
        and member.file.kind in kinds.WEIGHTS
        and filenames.family(posixpath.basename(member.path)) == filenames.family(name)
        for member in candidate.members.values()
    )


def _name_vocabulary(candidate: Candidate, files: Sequence[File], listing: Listing) -> None:
    """gpt-oss needs a vocabulary that its repository lacks, so people bring it in a folder of its own."""
    config = candidate.members.get("config.json")
    if (
        not config
        or _HARMONY_VOCABULARY in candidate.members
        or b'"gpt_oss"' not in listing.peek(config.file)
    ):
        return
    if copy := next((file for file in files if file.name == _HARMONY_VOCABULARY and not file.taken), None):
        message = f"{filenames.unicode(copy.origin)} lies outside the model's folder, and was not installed."
        fix = "Move it into the model's folder, and bring the model again."
        candidate.findings.append(finding("set-aside", message, fix=fix))
