"""A picture or a sound, prepared by a model's own processor. Imported only in the sandbox."""

from pathlib import Path
from typing import Any, Literal

import torch
import transformers

from modelintake.core import filenames
from modelintake.core.errors import Refusal
from modelintake.trial import sample
from modelintake.trial.transformers_weights import OFFLINE

Medium = Literal["image", "speech"]

_MEDIA: dict[str, Medium] = {"pixel_values": "image", "input_features": "speech", "input_values": "speech"}
_CAPTIONS = ["a red square", "a cat"]
_HIGHEST_RATE = 192_000


def medium_of(net: Any) -> Medium | None:
    """What the model must be given beside any text. One that can chat without an image needs none."""
    compares = hasattr(net, "get_image_features") and hasattr(net, "get_text_features")  # as CLIP does
    return "image" if compares and not net.can_generate() else _MEDIA.get(net.main_input_name)


def require_processor(folder: Path, config: Any) -> None:
    """timm keeps these settings in the config."""
    if config.model_type != "timm_wrapper" and not any(
        (folder / n).exists() for n in filenames.PROCESSOR_SETTINGS
    ):
        name = filenames.PROCESSOR_SETTINGS[0]
        raise Refusal("trial-failed", f"The model has no {name}, so no input can be prepared for it.")


def inputs(net: Any, folder: Path, medium: Medium) -> dict[str, Any]:
    if medium == "speech":
        listener = transformers.AutoFeatureExtractor.from_pretrained(folder, **OFFLINE)
        rate = min(listener.sampling_rate, _HIGHEST_RATE)
        return _cast(net, listener(sample.sound(rate), sampling_rate=rate, return_tensors="pt"))
    if net.main_input_name == "pixel_values" and not hasattr(net, "get_text_features"):
        viewer = transformers.AutoImageProcessor.from_pretrained(folder, **OFFLINE)
        return _cast(net, viewer(images=[sample.picture()], return_tensors="pt"))
    both = transformers.AutoProcessor.from_pretrained(folder, **OFFLINE)
    return _cast(net, both(text=_CAPTIONS, images=[sample.picture()], padding=True, return_tensors="pt"))


def chat_inputs(net: Any, folder: Path) -> dict[str, Any]:
    """A question about a picture, for a chat model that sees."""
    from PIL import Image

    content = [
        {"type": "image", "image": Image.fromarray(sample.picture())},
        {"type": "text", "text": "What?"},
    ]
    prepared = transformers.AutoProcessor.from_pretrained(folder, **OFFLINE).apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    return _cast(net, prepared)


def _cast(net: Any, prepared: Any) -> dict[str, Any]:
    return {
        key: value.to(net.dtype) if torch.is_floating_point(value) else value
        for key, value in prepared.items()
        if torch.is_tensor(value)
    }
