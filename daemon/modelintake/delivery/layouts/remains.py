"""A model's folder whose weights never arrived, told by the records of its download or its signature."""

from modelintake.core import filenames
from modelintake.core.evidence import SIGNATURE_FILE
from modelintake.core.findings import finding
from modelintake.core.text import some
from modelintake.delivery import evidence
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.layouts import safetensors
from modelintake.delivery.listing import Folder, Listing


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    signature = folder.files.get(SIGNATURE_FILE)
    if not (signature or folder.records) or any(file.kind for file in folder.below()):
        return []
    unfinished = (
        [f for f in folder.records.below() if f.name.endswith(".incomplete")] if folder.records else []
    )
    signed = evidence.signed_names(folder, signature, listing) if signature else []
    absent = [name for name in signed if filenames.weights_name(name.removesuffix(".001"))]
    if unfinished:
        message = f"The download of the weights stopped after {sum(f.size for f in unfinished):,} bytes."
        fix = "Run the same `hf download` again, and bring the folder once it has finished."
        problem = finding("incomplete", message, fix=fix)
    elif absent and any(file.listed for file in folder.below()):
        problem = finding("incomplete", f"The signed weights are missing: {some(absent)}.", file=absent[0])
    else:
        return []
    candidate = Candidate(safetensors.folder_name(folder, listing), folder.path, folder, findings=[problem])
    safetensors.add_parts(candidate, listing)
    return [candidate]
