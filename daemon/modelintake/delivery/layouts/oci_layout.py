"""An OCI layout, or Docker's model tarball or store: a ModelPack, a ModelKit, a Docker model or a modelcar.

An artifact of raw layers becomes a plain folder in memory. One with tar layers is unpacked by staging.
"""

from collections.abc import Iterable
from dataclasses import replace

from modelintake.core import filenames, kinds, names, oci
from modelintake.core.errors import Refusal
from modelintake.core.model import Role
from modelintake.delivery import companions, identify
from modelintake.delivery.candidate import Candidate, Layering
from modelintake.delivery.layouts import oci_index
from modelintake.delivery.layouts.oci_index import Index, Listed
from modelintake.delivery.listing import File, Folder, Listing


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    store = folder.folder("blobs/sha256")
    own = [
        folder.files[name] for name in ("index.json", "manifest.json", "oci-layout") if name in folder.files
    ]
    manifests = folder.folder("manifests/sha256") if not own and "models.json" in folder.files else None
    if manifests:
        own = [folder.files["models.json"]]
    if not store or not own:
        return []
    if manifests:
        store.files |= manifests.files
        del folder.folders["manifests"]
        folder.folders.pop("bundles", None)  # the same blobs again, under the names that its servers want
    home = folder.folders["blobs"]
    index = Index({f"sha256:{name}": file for name, file in store.files.items()}, listing)
    # A blob means something only under the name that a manifest gives it.
    del home.folders["sha256"]
    for file in own:
        del folder.files[file.name]
    try:
        if own[0].name == "oci-layout":
            raise Refusal("incomplete", "The OCI layout has no index.json.", fix=oci_index.COPY_AGAIN)
        listed = index.stored(own[0]) if manifests else index.manifests(own[0])
    except Refusal as refusal:
        listed = [Listed(oci.OciManifest(2), "", (), refusal)]
    wanted = [
        one
        for one in listed
        if one.fault or oci_index.is_model(one.manifest) or oci_index.is_image(one.manifest)
    ]
    found = []
    for one in wanted:
        name = index.name(one, folder.name or "model")
        place = _new_folder(home, name)
        # The index goes with a model only if no other needs it.
        for file in (*one.files[-1:], *_config(index, one), *(own if len(listed) == 1 else ())):
            file.taken = True
            place.litter += file.parts
        try:
            found += _artifact(index, one, place, name)
        except Refusal as refusal:
            found.append(_refused(index, one, place, name, refusal, listing))
    return found


def adopt(folder: Folder, name: str) -> None:
    """Make a folder one artifact: a repository of this name, in which no file is somebody's private one."""
    folder.artifact = name
    for file in folder.below():
        file.listed = True
    # A ModelKit is a whole project, which may have its one model in a sub-folder.
    homes = [inner for inner in folder.walk() if any(map(filenames.weights_name, inner.files))]
    is_project = len(homes) == 1 and companions.has_config(homes[0]) and not companions.has_config(folder)
    (homes[0] if is_project else folder).repo = names.split(name)[:2]


def name_models(candidates: Iterable[Candidate]) -> None:
    """Each model takes its artifact's name. Where one holds several, they differ in their variant."""
    held: dict[Folder, list[Candidate]] = {}
    for candidate in candidates:
        if home := next((folder for folder in candidate.folder.upwards() if folder.artifact), None):
            held.setdefault(home, []).append(candidate)
    for home, models in held.items():
        namespace, model, tag = names.split(home.artifact or "")
        for one in models:
            own = (one.variant or names.split(one.name)[1]) if len(models) > 1 else None
            one.name = names.make(model, namespace, "-".join(filter(None, (tag, own))))


def _artifact(index: Index, listed: Listed, place: Folder, name: str) -> list[Candidate]:
    if listed.fault:
        raise listed.fault
    layers = [
        (replace(index.blob(layer, path or "a layer"), claims=(layer.digest,), taken=False), path)
        for layer, path in oci_index.layers(listed.manifest)
    ]
    if all(path for _, path in layers):
        for blob, path in layers:
            index.blobs[blob.claims[0]].taken = True
            _put(place, path or "", blob)
        adopt(place, name)
        assert place.parent
        place.parent.folders[place.name] = place
        return []
    candidate = Candidate(name, place.path, place, is_archive=True)
    paths = {}
    for number, (blob, path) in enumerate(layers, 1):
        index.blobs[blob.claims[0]].taken = True
        label = f"layer-{number}"
        candidate.add(replace(blob, name=label, origin=f"{place.path}/{label}"), Role.ASIDE)
        paths[label] = path
    candidate.layering = Layering(paths, is_image=oci_index.is_image(listed.manifest))
    return [candidate]


def _refused(
    index: Index, listed: Listed, place: Folder, name: str, refusal: Refusal, listing: Listing
) -> Candidate:
    """It takes its own blobs, or the weights where the manifest is lost."""
    candidate = Candidate(name, place.path, place, findings=[refusal.finding])
    if listed.fault:
        blobs = [blob for blob in index.blobs.values() if identify.sniff(listing, blob) in kinds.WEIGHTS]
    else:
        blobs = [index.blobs[one.digest] for one in listed.manifest.blobs if one.digest in index.blobs]
    for blob in (*blobs, *listed.files):
        candidate.add(blob, Role.ASIDE, inside="blobs")
    return candidate


def _config(index: Index, listed: Listed) -> list[File]:
    config = listed.manifest.config
    return [index.blobs[config.digest]] if config and config.digest in index.blobs else []


def _new_folder(home: Folder, name: str) -> Folder:
    title = name.replace("/", "--").replace(":", "--")
    while title in home.folders or title in home.files:
        title += "_"
    return Folder(title, filenames.join(home.path, title), home)


def _put(folder: Folder, path: str, blob: File) -> None:
    *above, name = path.split("/")
    if any(map(filenames.LITTER.fullmatch, (*above, name))) or ".git" in above:
        return
    for part in above:
        folder = folder.folders.setdefault(part, Folder(part, f"{folder.path}/{part}", folder))
    folder.files[name] = replace(blob, name=name, origin=f"{folder.path}/{name}")
