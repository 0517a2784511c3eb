"""A safetensors folder as a whole: what kind of model it is, and whether all its parts came."""

import posixpath
import re
from typing import Any

from modelintake.core import filenames, text
from modelintake.core.model import Inspection, Use
from modelintake.formats.contents import Contents, escapes
from modelintake.formats.jsonfile import Object
from modelintake.formats.remote_code.setting import strings
from modelintake.formats.report import quote

_PIPELINES = ("model_index.json", "modular_model_index.json")
# These make their tokens out of bytes or characters, with no file.
_NO_VOCABULARY = re.compile(r"(?:ByT5|Canine|Perceiver|Dia|MyT5)Tokenizer(?:Fast)?")
# Their configs have a `vocab_size` that only a CTC head uses.
_SPEECH_ENCODERS = re.compile(r"wav2vec2.*|hubert|wavlm|unispeech.*|sew(?:-d)?|data2vec-audio")


def describe(contents: Contents, documents: dict[str, Any]) -> Inspection:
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
        _check_companions(contents, top, config, settings("tokenizer_config.json"))
    names = [config.get(key) for key in ("model_type", "architectures", "architecture", "_class_name")]
    licenses = tuple(strings(config.get("license")))
    return Inspection(
        kind="adapter" if is_adapter else "pipeline" if pipeline else "model",
        architectures=tuple(strings([pipeline.get("_class_name"), *names])),
        licenses=licenses,
        license_file="config.json" if licenses else None,
        base=base if is_adapter and isinstance(base, str) and base else None,
    )


def _check_companions(contents: Contents, top: list[str], config: Object, tokenizer: Object) -> None:
    needs_config = any(path.startswith("model") for path in top) and "modules.json" not in contents.uses
    if needs_config and "config.json" not in contents.delivered:
        _missing(
            contents, "config.json", "The weights have no `config.json`, so no loader knows what they are."
        )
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
    if not reads_no_text and not any(map(_NO_VOCABULARY.fullmatch, classes)):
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


def _check_part(contents: Contents, folder: str, *, weights: bool, files: bool) -> None:
    folder = posixpath.normpath(folder)

    def within(paths: list[str]) -> list[str]:
        return [path for path in paths if (posixpath.dirname(path) or ".") == folder]

    here = within(list(filter(None, contents.delivered)))
    if any(path.endswith(".safetensors") or filenames.is_index_name(path) for path in here):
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
