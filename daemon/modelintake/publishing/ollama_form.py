"""A GGUF model as Ollama pulls it."""

from collections.abc import Mapping
from typing import Any

from modelintake.core import filenames, oci
from modelintake.core.errors import Failure, Refusal
from modelintake.core.model import Use
from modelintake.publishing.access import RegistryError
from modelintake.publishing.artifacts import Artifact, Layer, artifact, inline, stored
from modelintake.publishing.selection import Item, Offer
from modelintake.runtimes import ollama_fit, serving
from modelintake.runtimes.protocol import Unsupported
from modelintake.system.child import Jail, run_confined
from modelintake.trial import parts


class NoSuchForm(Exception):
    """The model cannot be given in this form. The message says why."""


def ollama(offer: Offer, annotations: Mapping[str, str]) -> Artifact:
    model, by_hash = offer.model, {item.sha256: item for item in offer.items}
    items = {file.path: by_hash[file.sha256 or ""] for file in model.files}
    first, *shards = parts.weights(model)
    if shards:
        raise NoSuchForm("Ollama cannot pull shards. Join them with `llama-gguf-split --merge`.")
    try:
        traits = serving.gguf(model, None).traits
        ollama_fit.check(traits, "".join(model.inspection.architectures[:1]))
        settings = _settings(
            items[first], {path: items[path] for path in filenames.OLLAMA_LAYERS & items.keys()}
        )
    except Unsupported as why:
        raise NoSuchForm(str(why)) from why
    except (Refusal, Failure) as error:
        raise RegistryError(f"{first} could not be read: {error}", "Run `modelintake verify`.") from error
    layers: list[Layer] = [stored(f"{oci.OLLAMA_LAYER}model", items[first])]
    if traits.projector:
        layers.append(stored(f"{oci.OLLAMA_LAYER}projector", items[traits.projector]))
    for key, kind in (("template", "template"), ("system", "system"), ("parameters", "params")):
        if value := settings.get(key):
            layers.append(
                inline(oci.OLLAMA_LAYER + kind, value.encode() if isinstance(value, str) else value)
            )
    for path, item in items.items():
        if item.use is Use.DOCUMENT and path.upper().startswith(("LICENSE", "LICENCE")):
            layers.append(stored(f"{oci.OLLAMA_LAYER}license", item))
    families = model.inspection.architectures[:1]
    config: dict[str, object] = {
        "model_format": "gguf",
        "model_family": "".join(families),
        "model_families": families,
        **{key: settings[key] for key in ("renderer", "parser", "requires") if key in settings},
        "architecture": "amd64",
        "os": "linux",
        "config": {"Labels": annotations},  # this kind of manifest has no annotations
        "rootfs": {"type": "layers", "diff_ids": [layer.descriptor.digest for layer in layers]},
    }
    made = artifact(inline(oci.DOCKER_CONFIG, config), layers, media_type=oci.DOCKER_MANIFEST)
    return made._replace(notes=(settings["note"],) if "note" in settings else ())


def _settings(weights: Item, own: Mapping[str, Item]) -> dict[str, Any]:
    request = {"weights": str(weights.source), "layers": {p: str(item.source) for p, item in own.items()}}
    jail = Jail([weights.source, *(item.source for item in own.values())])
    return run_confined("modelintake.publishing.ollama_settings:read", request, dict[str, Any], jail)
