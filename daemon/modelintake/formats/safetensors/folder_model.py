"""A safetensors folder as a whole: what kind of model it is, and whether all its parts came."""

import posixpath
import re
from typing import Any, Literal

from modelintake.core import filenames, text
from modelintake.core.model import Inspection, Use
from modelintake.core.names import is_name
from modelintake.formats.contents import Contents, escapes
from modelintake.formats.dependencies import is_single_file_checkpoint
from modelintake.formats.jsonfile import Object
from modelintake.formats.remote_code.setting import strings
from modelintake.formats.report import quote
from modelintake.formats.safetensors import processor

_PIPELINES = ("model_index.json", "modular_model_index.json")
# A checkpoint that came under another ending keeps it, before `.safetensors`, and is no loader's usual file.
_USUAL_WEIGHTS = re.compile(r"model(?!\.(?:ckpt|sft|st|pth?|safetensor)\.)(?:[.-].*)?\.safetensors")
_DECODER = re.compile(r"model\.layers\.|transformer\.h\.|lm_head\.")
# The config of a library that has no `config.json`, such as GLiNER's. Those left out only ever go with one.
_LIBRARY_CONFIG = re.compile(
    r"(?!.*(?:tokenizer|generation|processor|quant|adapter|sentence|train|scheduler|deepspeed|^ds_|^model_))"
    r"\w+_config\.json"
)
_TOKENIZER_SOURCES = ("tokenizer_name", "tokenizer_name_or_path", "base_model", "base_model_name")
_PART_FILE = re.compile(
    r"(?:scheduler|tokenizer|(?:pre)?processor)_config\.json|(?:vocab|tokenizer)\.json|merges\.txt|spiece\.model"
    r"|(?:diffusion_pytorch_)?model(?:[.-].*)?\.safetensors"
)
# These make their tokens out of bytes or characters, with no file.
_NO_VOCABULARY = re.compile(r"(?:ByT5|Canine|Perceiver|Dia|MyT5)Tokenizer(?:Fast)?")
# Their configs have a `vocab_size` that only a CTC head uses.
_SPEECH_ENCODERS = re.compile(r"wav2vec2.*|hubert|wavlm|unispeech.*|sew(?:-d)?|data2vec-audio")


def describe(contents: Contents, documents: dict[str, Any], tensors: frozenset[str]) -> Inspection:
    """`tensors` are the names of those at the top of the model."""

    def settings(path: str) -> Object:
        return found if isinstance(found := documents.get(path), dict) else {}

    for path in ("config.json", "adapter_config.json", "tokenizer_config.json", *_PIPELINES):
        if path in documents and not isinstance(documents[path], dict):
            contents.report(path).add("malformed", "It is not a JSON object.")
    config, pipeline = settings("config.json"), settings(_PIPELINES[0]) or settings(_PIPELINES[1])
    top = [path for path in contents.paths(Use.WEIGHTS) if "/" not in path]
    is_full = any(path.startswith(("model", "consolidated")) for path in top)
    has_adapter = "adapter_config.json" in contents.delivered
    base = settings("adapter_config.json").get("base_model_name_or_path")
    _check_modules(contents, documents.get("modules.json"))
    _check_components(contents, pipeline)
    if has_adapter and is_full:
        message = f"It lies beside full weights. Some loaders then load {quote(base)} in their place."
        contents.report("adapter_config.json").add("irregular", message, "Unless you want that, delete it.")
    elif not has_adapter and any(path.startswith("adapter_model") for path in top):
        _missing(contents, "adapter_config.json", "The adapter has no `adapter_config.json`.")
    is_adapter = has_adapter and not is_full
    if not is_adapter and not pipeline:
        _check_config(contents, top, tensors)
        _check_weights_name(contents, top, config)
        _check_tokenizer(contents, config, settings("tokenizer_config.json"))
        processor.check(contents, config)
    if "config_setfit.json" in contents.uses and "model_head.safetensors" not in contents.uses:
        message = "SetFit's classifier is this pickle, and without it SetFit starts an untrained one."
        fix = "SetFit reads its head from no other format, so the head must be trained again on this box."
        contents.report("model_head.pkl").add("missing-companion", message, fix)
    names = [config.get(key) for key in ("model_type", "architectures", "architecture", "_class_name")]
    licenses = tuple(strings(config.get("license")))
    return Inspection(
        kind="adapter" if is_adapter else "pipeline" if pipeline else _kind(contents, top),
        architectures=tuple(strings([pipeline.get("_class_name"), *names])),
        licenses=licenses,
        license_file="config.json" if licenses else None,
        base=base if is_adapter and isinstance(base, str) and base else None,
    )


def _kind(contents: Contents, top: list[str]) -> Literal["model", "repository"]:
    return "model" if top or "modules.json" in contents.uses else "repository"


def _check_config(contents: Contents, top: list[str], tensors: frozenset[str]) -> None:
    if "config.json" in contents.delivered or "modules.json" in contents.uses:
        return
    if not any(map(_USUAL_WEIGHTS.fullmatch, top)) or is_single_file_checkpoint(tensors):
        return
    is_alone = len(top) == 1 and not contents.paths(Use.COMPANION)
    if is_alone and ".safetensors" not in contents.files[top[0]].origin.lower():
        return  # it came as `model.bin` or the like, so it is out of no Transformers folder
    is_for_transformers = "generation_config.json" in contents.uses or any(map(_DECODER.match, tensors))
    if is_for_transformers or not any(map(_LIBRARY_CONFIG.fullmatch, contents.uses)):
        message = "The weights have no `config.json`, so no loader knows what they are."
        _missing(contents, "config.json", message)


def _check_weights_name(contents: Contents, top: list[str], config: Object) -> None:
    has_index = any("/" not in path and filenames.is_index_name(path) for path in contents.uses)
    if len(top) != 1 or has_index or "architectures" not in config or config.get("transformers_weights"):
        return
    if not _USUAL_WEIGHTS.fullmatch(top[0]) and not top[0].startswith(("consolidated", "adapter_model")):
        message = "Transformers looks only for model.safetensors, so it will not find these weights."
        fix = "For Transformers, rename the file to model.safetensors, and bring the model again."
        contents.report(top[0]).add("irregular", message, fix)


def _check_tokenizer(contents: Contents, config: Object, tokenizer: Object) -> None:
    named = filter(None, contents.delivered)
    if any(filenames.is_tokenizer_name(path) and not path.lower().endswith(".json.txt") for path in named):
        return
    inner = config.get("text_config")
    if "vocab_size" not in config and not (isinstance(inner, dict) and "vocab_size" in inner):
        return
    classes = strings([tokenizer.get("tokenizer_class"), config.get("tokenizer_class")])
    is_speech = _SPEECH_ENCODERS.fullmatch(str(config.get("model_type")))
    reads_no_text = "chronos_config" in config or (
        is_speech and "CTC" not in str(config.get("architectures"))
    )
    if reads_no_text or any(map(_NO_VOCABULARY.fullmatch, classes)):
        return
    # A server of chat models looks nowhere but in the model's own folder.
    keys = () if "CausalLM" in str(config.get("architectures")) else _TOKENIZER_SOURCES
    named_sources = (config[key] for key in keys if isinstance(config.get(key), str))
    if source := next(filter(is_name, named_sources), None):
        message = f"The model has no tokenizer of its own. Its library may fetch that of {quote(source)}."
        fix = "Bring that repository too. Its tokenizer and configs are enough."
        contents.report("config.json").add("external-dependency", message, fix)
        contents.need(source)
    else:
        message = "The model has no tokenizer, so Transformers would encode every text to nothing."
        _missing(contents, "tokenizer.json", message)


def _missing(contents: Contents, path: str, message: str) -> None:
    stem = re.escape(path.removesuffix(".json"))
    near_miss = re.compile(rf"{stem}(?:\.json)?(?:\.txt|\.json|\.html?)?", re.IGNORECASE)
    if near := next(filter(near_miss.fullmatch, [*contents.files, *contents.aside]), None):
        fix = f"Rename {near} to {path}, and bring the model again."
        contents.report(path).add("missing-companion", f"{message} There is a file named {near}.", fix)
    else:
        contents.report(path).add("missing-companion", message)


def _check_modules(contents: Contents, modules: object) -> None:
    """sentence-transformers. Some modules, such as `Normalize`, have no files."""
    for module in modules if isinstance(modules, list) else ():
        match module:
            case {"path": str(folder), "type": str(kind)} if not escapes(folder):
                name = kind.rpartition(".")[2]
                _check_part(
                    contents, folder, weights=name in ("Dense", "Transformer"), files=name == "Pooling"
                )


def _check_components(contents: Contents, pipeline: Object) -> None:
    """diffusers. A third item says that the part comes from elsewhere."""
    for folder, component in pipeline.items():
        match component:
            case [str(), str(name)] if not escapes(folder) and folder != "_class_name":
                has_weights = (
                    bool(re.search(r"Model|Autoencoder|SafetyChecker", name)) and "Scheduler" not in name
                )
                _check_part(contents, folder, weights=has_weights, files=True)


def _check_prefixes(contents: Contents, folder: str, here: list[str], *, has_weights: bool) -> None:
    """The Hub's download button saves `unet/config.json` as `unet_config.json`."""
    prefix = f"{folder}/{posixpath.basename(folder)}_"
    for path in (path for path in here if path.startswith(prefix)):
        name = path.removeprefix(prefix)
        is_config = name == "config.json" and (has_weights or folder.endswith("Pooling"))
        if _PART_FILE.fullmatch(posixpath.basename(path)) or f"{folder}/{name}" in contents.delivered:
            continue
        if is_config or _PART_FILE.fullmatch(name):
            message = f"The part lacks this file. There is one named {path}, as a browser saves it."
            fix = f"Rename {path} to {folder}/{name}, and bring the model again."
            contents.report(f"{folder}/{name}").add("missing-companion", message, fix)


def _check_part(contents: Contents, folder: str, *, weights: bool, files: bool) -> None:
    folder = posixpath.normpath(folder)

    def within(paths: list[str]) -> list[str]:
        return [path for path in paths if (posixpath.dirname(path) or ".") == folder]

    here = within(list(filter(None, contents.delivered)))
    has_weights = any(path.endswith(".safetensors") or filenames.is_index_name(path) for path in here)
    _check_prefixes(contents, folder, here, has_weights=has_weights)
    if has_weights:
        return
    report = contents.report(folder)
    if refused := list(filter(filenames.is_refused_weights_name, within(contents.aside))):
        message = f"This part's only weights are {text.some(refused)}, which cannot be installed."
        fix = "On another machine, load the model and save it as safetensors. Bring that copy."
        if any(map(filenames.is_pickle_name, refused)):
            fix = "Convert it on the workstation with `modelintake pack --convert SOURCE OUT --key KEY`."
        report.add("incomplete", message, fix)
    elif weights:
        report.add("incomplete", "The model names this part, and its weights did not come.")
    elif files and not here:
        report.add("missing-companion", "The model names this part, and its folder did not come.")
