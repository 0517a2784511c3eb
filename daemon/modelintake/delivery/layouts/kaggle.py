"""kagglehub's cache: `models/OWNER/MODEL/FRAMEWORK/VARIATION/VERSION`."""

import re

from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Folder, Listing

_FRAMEWORK = re.compile(
    r"transformers|pytorch|gguf|keras|jax|flax|pax|maxtext|gemmacpp|tensorflow[12]|tflite|litert|tfjs|onnx"
    r"|tensorrtllm|triton|scikitlearn|mxnet|coral|api|other",
    re.IGNORECASE,
)


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    """Names the folder `OWNER/MODEL-VARIATION`, for the layouts that follow."""
    if folder.repo or not folder.name.isdecimal():
        return []
    top, owner, model, framework, variation, version = listing.place(folder, 6)
    marker = folder.parent.files.get(f"{version}.complete") if folder.parent else None
    if model and _FRAMEWORK.fullmatch(framework) and (marker or top == "models"):
        if variation.lower() == "default":
            variation = model
        elif not variation.lower().startswith(model.lower()):
            variation = f"{model}-{variation}"
        folder.repo = owner or None, variation
    elif marker and variation:  # only the variation's folder was copied
        folder.repo = None, variation
    if folder.repo and marker and not marker.size:
        marker.taken = True
        folder.litter += marker.parts
    return []
