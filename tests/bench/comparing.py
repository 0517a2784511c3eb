"""What `diff` costs, and what the checks of templates and tokenizers add to an intake."""

import struct
import time

from gguf import GGUFReader

from fixtures import real
from modelintake.formats import jsonfile, tokenizers, triggers
from modelintake.formats.report import Report
from tests.bench.measure import in_turns, report, timed
from tests.support import COMMAND

TIMES = 10


def enlarged(source, target):
    """The GGUF with each tensor's rows ten times over. Its metadata stays as it is."""
    reader, offset = GGUFReader(source), 0
    with target.open("wb") as out:
        out.write(reader.data[: reader.tensors[0].field.offset])
        for tensor in reader.tensors:
            *name, shape, kind, _ = tensor.field.parts
            sizes = struct.pack(f"<{len(shape)}Q", *shape[:-1], int(shape[-1]) * TIMES)
            out.writelines([*map(bytes, name), sizes, bytes(kind), struct.pack("<Q", offset)])
            offset += -(-int(tensor.n_bytes) * TIMES // reader.alignment) * reader.alignment
        for tensor in reader.tensors:
            out.write(bytes(-out.tell() % reader.alignment))
            out.writelines([tensor.data.tobytes()] * TIMES)
    return target


def diff(top):
    folder, copy = real.download(real.SMOLLM), real.smollm_gguf()
    large = enlarged(real.smollm_gguf("F16"), top / "f16.gguf"), enlarged(copy, top / "q4.gguf")

    def costs(original, weights, quantised, rounds):
        return in_turns(
            lambda: timed(COMMAND, "--root", top / "none", "diff", original, quantised),
            lambda: timed("openssl", "dgst", "-sha256", weights, quantised),
            rounds=rounds,
        )

    ours, hashing = costs(folder, folder / "model.safetensors", copy, 3)
    detail = f"{ours.seconds / hashing.seconds:.1f} times {hashing.seconds:.2f} s; {ours.megabytes:.0f} MB"
    most = round(10 * hashing.seconds + 1, 2)
    report("seconds of diff, SmolLM2 against its Q4_K_M", ours.seconds, most=most, detail=detail)
    ours, hashing = costs(large[0], *large, 1)
    detail = f"{ours.seconds:.1f} s, {ours.seconds / hashing.seconds:.1f} times SHA-256"
    report("MB of diff, at ten times that size", ours.megabytes, most=300, detail=detail)


def holds(_):
    folder = real.download(real.SMOLLM)
    template = jsonfile.parse((folder / "tokenizer_config.json").read_bytes(), Report())["chat_template"]
    data = (folder / "tokenizer.json").read_bytes()
    document = jsonfile.parse_tokenizer(data, Report())
    began = time.process_time()
    triggers.survey(template, "jinja")
    tokenizers.check_json(data, document, Report())
    report("CPU seconds of SmolLM2's template and tokenizer checks", time.process_time() - began, most=0.5)
