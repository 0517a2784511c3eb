"""Whether a model that takes images or sound came with the settings that prepare them."""

from modelintake.core import filenames
from modelintake.formats.contents import Contents
from modelintake.formats.jsonfile import Object

_IMAGE_KEYS = frozenset({"num_channels", "patch_size", "vision_config", "backbone_config"})
_SOUND_KEYS = frozenset({"num_mel_bins", "conv_dim", "audio_config", "input_feat_per_channel"})


def check(contents: Contents, config: Object) -> None:
    """timm keeps such settings in the config itself."""
    if "model_type" not in config or "pretrained_cfg" in config:
        return
    encoder = config.get("encoder")
    keys = {*config, *(encoder if isinstance(encoder, dict) else ())}
    if "context_length" in keys or "num_input_channels" in keys:  # a time series, which has patches too
        return
    takes = "sound" if keys & _SOUND_KEYS else "images" if keys & _IMAGE_KEYS else None
    if takes and contents.delivered.isdisjoint(filenames.PROCESSOR_SETTINGS):
        name = filenames.PROCESSOR_SETTINGS[0]
        message = f"The model takes {takes}, and has no `{name}` to say how a program prepares that input."
        contents.report(name).add("irregular", message, "Bring the model's whole folder, with that file.")
