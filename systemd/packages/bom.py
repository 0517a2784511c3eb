"""A package's bill of materials, as CycloneDX."""

import json
from importlib.metadata import distributions
from urllib.parse import quote

import locks
from environment import LICENSES, LLAMA_LOCK
from locks import Pin
from targets import CORE, LIBRARY, LOADERS_HOME, VERSION, BuildError, Package


def describe(package: Package) -> str:
    """Each outside file that the package was made from, with its hash and the licence that it states.

    Raises `BuildError` if the package holds a library that no lock pins.
    """
    architecture, core = package.architecture, package.name == CORE
    stated = {
        locks.canonical(found.name): found.metadata["License-Expression"] or found.metadata["License"] or ""
        for found in distributions(path=[str(package.tree / (LIBRARY if core else LOADERS_HOME))])
    }
    wheels = locks.read(architecture.lock(package.name)) + ([] if core else locks.read(LLAMA_LOCK))
    if strays := stated.keys() - {CORE} ^ {pin.name for pin in wheels}:
        raise BuildError(f"The package and its lock disagree about {', '.join(sorted(strays))}.")
    components = [_component(pin, "pypi", "", stated[pin.name]) for pin in wheels]
    for pin in locks.read(architecture.lock("python")) if core else ():
        where = f"?build={pin.build}&channel=conda-forge&subdir={architecture.subdir}"
        components.append(
            _component(pin, "conda", where, (package.tree / LICENSES / pin.name / "SPDX").read_text())
        )
    subject = {"type": "application", "name": package.name, "version": VERSION}
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1, "metadata": {"component": subject}}
    return json.dumps({**head, "components": components}, indent=1) + "\n"


def _component(pin: Pin, kind: str, qualifiers: str, license: str) -> dict[str, object]:
    return {
        "type": "library",
        "name": pin.name,
        "version": pin.version,
        "purl": f"pkg:{kind}/{pin.name}@{quote(pin.version)}{qualifiers}",
        "hashes": [{"alg": "SHA-256", "content": pin.sha256}],
        "licenses": [{"license": {"name": line}} for line in license.strip().splitlines()[:1]],
    }
