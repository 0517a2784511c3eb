"""Each parser that the project wrote, as a function of bytes, with inputs to start from.

A target may refuse its input. Any other exception, and any hang, is a fault.
"""

import base64
import functools
import io
import json
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fixtures import tiny
from fixtures.checkpoints import Call, View, checkpoint_bytes
from modelintake.core.errors import Refusal, UsageError
from modelintake.core.evidence import Package
from modelintake.core.model import Role, Staged, StagedFile
from modelintake.core.tasks import ArchiveMember, InspectRequest, UnpackRequest
from modelintake.delivery import answers, members
from modelintake.delivery.find import search
from modelintake.delivery.view import TreeView
from modelintake.formats.inspect import inspect
from modelintake.formats.values import ValueScanner
from modelintake.packing.checkpoint.container import read_checkpoint
from modelintake.packing.checkpoint.rewrite import write_safetensors
from modelintake.packing.lists.entries import parse_list
from modelintake.policy.load import parse_policy, preset
from modelintake.provenance import checksums, package
from modelintake.signatures import bundle, oms
from modelintake.signatures.attestation import Forged, UnknownSigner, Unreadable
from modelintake.staging.unpacking import Unpacked
from modelintake.system.files import decode
from modelintake.trust import keys, updates

HEX = "ab" * 32
TENSORS = {"a.weight": np.ones((2, 2), "<f4"), "b.weight": np.ones(2, "<f2")}
WEIGHTS = tiny.safetensors_bytes(TENSORS, {"format": "pt", "config": '{"a": 1}'})
KEY = ec.derive_private_key(1, ec.SECP256R1())
PUBLIC = bundle.public_pem(KEY.public_key())
COMPANIONS = {
    "config.json": {"model_type": "x", "vocab_size": 2, "a": {"auto_map": {}}, "transformers_weights": "m"},
    "tokenizer_config.json": {"chat_template": [{"name": "a", "template": "{{ a }}"}], "vocab_file": "v"},
    "tokenizer.json": {"model": {"vocab": {"a": 0}, "merges": ["a b"]}, "added_tokens": []},
    "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
    "model_index.json": {"_class_name": "P", "unet": ["diffusers", "U", {"repo": "a/b"}]},
    "adapter_config.json": {"base_model_name_or_path": "a/b", "auto_mapping": {"parent_library": "x"}},
    "model.safetensors.index.json": {"metadata": {"total_size": 1}, "weight_map": {"a": "model.safetensors"}},
    "ollama/params.json": {"stop": ["a"], "top_k": 1},
    "tokenizer.model": "\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02",
    "a.tiktoken": "IQ== 0\n",
    "README.md": "---\nlicense: [mit]\nprior: a/b\n---\n",
}


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="fuzz-", dir="/dev/shm")


def _files(*contents):
    """A folder with these under their numbers, and nothing else."""
    folder = Path(_scratch().name)
    for old in folder.iterdir():
        old.unlink()
    for number, data in enumerate(contents):
        (folder / str(number)).write_bytes(data)
    return folder


def _inspect(files):
    staged = [StagedFile(p, p, Role.CONTENT, len(files[p]), HEX, str(n)) for n, p in enumerate(files)]
    with suppress(Refusal):
        inspect(InspectRequest(str(_files(*files.values())), Staged("a", ".", tuple(staged))))


def _weights(name, data):
    _inspect({name: data})
    scanner = ValueScanner()  # while it copies, staging feeds it bytes that nothing has checked
    for start in range(0, len(data), 61):
        scanner.feed(memoryview(data)[start : start + 61])
    scanner.finish()


def safetensors(data):
    _weights("a.safetensors", data)


def gguf(data):
    _weights("a.gguf", data)


def companions(data):
    """The first byte chooses the file's name."""
    _inspect({"model.safetensors": WEIGHTS, list(COMPANIONS)[sum(data[:1]) % len(COMPANIONS)]: data[1:]})


def templates(data):
    _inspect({"model.safetensors": WEIGHTS, "chat_template.jinja": data})


def evidence(data):
    """Checksum lists, signature bundles and what they sign."""
    checksums.read_listing(decode(data), "SHA256SUMS")
    with suppress(Unreadable, UnknownSigner, Forged):
        bundle.Bundle(data).verify(_trusted())
    with suppress(Unreadable):
        oms.read_statement(oms.PAYLOAD_TYPE, data)
    for read in (package.read_package, updates.read_update):
        with suppress(Refusal):
            read(data)


def settings(data):
    """What an admin gives the box: the policy and public keys."""
    with suppress(UsageError):
        parse_policy(decode(data))
    with suppress(UsageError):
        keys.read_keys("a", data, "a")


def checkpoints(data):
    """As a whole file, and as the pickle of a zip, where a changed byte would only break the CRC."""
    with zipfile.ZipFile(wrapped := io.BytesIO(), "w") as archive:
        archive.writestr("a/data.pkl", data)
        archive.writestr("a/data/0", bytes(256))
    for file in (io.BytesIO(data), wrapped):
        with suppress(Refusal):
            write_safetensors(read_checkpoint(file, io.BytesIO()), io.BytesIO(), len(data))


def model_lists(data):
    with suppress(UsageError):
        parse_list(decode(data), "a")


def _checkpoints():
    state = {"a": View(np.ones(12, "<f4"), 1, (2, 3), (1, 4)), "b": Call("collections.OrderedDict", ())}
    yield checkpoint_bytes({"state_dict": state, "epoch": [1, 2.0, None]}, legacy=True)
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield (data := checkpoint_bytes(state, compression=method))
    yield zipfile.ZipFile(io.BytesIO(data)).read("archive/data.pkl")


def archives(data):
    folder = _files(data)
    archive = (folder / "0").rename(folder / "archive")
    with suppress(Refusal):
        Unpacked("a", folder, members.unpack(UnpackRequest(str(archive), str(folder), 2**40)))


def layouts(data):
    """A delivery, a line for each file: its path, then `>` and a link's target or `=` and its content."""
    listed, contents = [], []
    for line in data.split(b"\n")[:40]:
        path, _, content = line.partition(b"=")
        path, link, target = path.decode(errors="surrogateescape").replace("\0", "").partition(">")
        parts = [part for part in path.split("/") if part not in ("", ".", "..")][:20]
        listed.append(ArchiveMember("/".join(parts), "link" if link else "file", target))
        contents.append(content)
    with suppress(Refusal):
        keep_all = len(data) % 2 == 0
        view = TreeView(Unpacked("a", _files(*contents), listed), keep_all=keep_all)
        answers.check(search(view, keep_all=keep_all, archives=False), view)


@functools.cache
def _trusted():
    return keys.read_keys("a", PUBLIC, "a")


def _archives():
    for mode in ("w", "w:gz", "w:xz"):
        with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
            for name, kind in (
                ("a/b.gguf", tarfile.REGTYPE),
                ("é" * 60, tarfile.SYMTYPE),
                ("c", tarfile.LNKTYPE),
            ):
                info = tarfile.TarInfo(name)
                info.type, info.linkname, info.size = kind, "a/b.gguf", 4 * (kind == tarfile.REGTYPE)
                archive.addfile(info, io.BytesIO(b"GGUF"))
        yield data.getvalue()[:4096]
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
            archive.writestr("a/b.gguf", "GGUF" * 9)
        yield data.getvalue()


def _seeds():
    metadata = {"general.architecture": "x", "tokenizer.ggml.tokens": ["a", "b"], "general.license": "mit"}
    metadata |= {"tokenizer.chat_template": "{{ a }}", "tokenizer.ggml.scores": [0.0, 1.0], "a.b": True}
    metadata |= {"split.count": np.uint16(1), "general.alignment": 8, "tokenizer.huggingface.json": "{}"}
    statement = oms.write_statement("a", {"a.gguf": HEX}, ())
    lists = [f"{HEX}  a\n", f"SHA256 (a) = {HEX}\n", f"Algorithm : SHA256\nHash : {HEX}\nPath : a\n"]
    lists += [f'"Hash","Path"\n"{HEX}","a"\n', json.dumps([{"path": "a", "lfs": {"oid": HEX, "size": 1}}])]
    lists += [
        f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{HEX} *a\n-----BEGIN PGP SIGNATURE-----\n"
    ]
    ssh = KEY.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    minisign = b"untrusted comment: x\n" + base64.b64encode(b"Ed" + bytes(40))
    manifest = {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{HEX}"}]}
    hub = "models--a--b"
    deliveries = [
        "m/config.json={}\nm/model.safetensors\nm/onnx/model.onnx\nm/a.py\nSHA256SUMS\nm/model.sig={}",
        "a-Q4_0-00001-of-00002.gguf\nmmproj.gguf\nb.gguf.part1of2\nb.gguf.part2of2\nc (1).gguf.crdownload",
        f"{hub}/blobs/{HEX}=x\n{hub}/refs/main=c\n{hub}/snapshots/c/a.gguf>../../blobs/{HEX}\n"
        f'{hub}/trees/c.json={{"files": {{"a.gguf": {{"size": 1, "lfs_sha256": "{HEX}"}}}}}}',
        f"blobs/sha256-{HEX}=x\nmanifests/h/library/a/latest={json.dumps(manifest)}",
        "a/.cache/huggingface/download/a.gguf.metadata\na/a.gguf\na/.DS_Store\npytorch_model.bin",
    ]
    texts = (text if isinstance(text, str) else json.dumps(text) for text in COMPANIONS.values())
    return {
        safetensors: [WEIGHTS],
        gguf: [tiny.gguf_bytes(metadata, {**TENSORS, "q": tiny.Raw(8, (32,), bytes(34))})],
        companions: [bytes([number]) + text.encode() for number, text in enumerate(texts)],
        templates: [
            tiny.TEMPLATE.encode(),
            b"{% macro f(x) %}{{ x|map(attribute='a')|join }}{% endmacro %}{% set k = 'a' ~ 'b' * 2 %}"
            b"{{ f(m[k][1:]) }}{{ '{}'.format(range(2 ** 3)) }}{% generation %}{% endgeneration %}",
        ],
        evidence: [
            *map(str.encode, lists),
            statement,
            bundle.sign(KEY, oms.PAYLOAD_TYPE, statement),
            package.write_package(Package(name="a", serial=1)),
            json.dumps({"format": 1, "serial": 1, "pin": [HEX], "keys": []}).encode(),
        ],
        settings: [
            *(PUBLIC, ssh, b'a namespaces="file" ' + ssh, minisign, b"\x98\x03\x04ab"),
            b"\n".join(line.partition(b"#")[0] for line in preset("default").read_bytes().splitlines()),
        ],
        checkpoints: list(_checkpoints()),
        model_lists: [
            b"models:\n- hf:a/b@c\n- {source: a, name: a/b, include: [x], against: b, convert: yes}\n"
        ],
        archives: list(_archives()),
        layouts: [text.encode() for text in deliveries],
    }


SEEDS = _seeds()
TARGETS = {target.__name__: target for target in SEEDS}
