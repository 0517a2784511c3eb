"""`diff` on what llama.cpp's own quantiser and converter make. `make compare` runs every case."""

import os
import shutil

import numpy as np
import pytest

from fixtures import families, quantised, real, servers, tiny
from modelintake.compare.opened import OpenFile
from modelintake.compare.weights import grids
from modelintake.core.comparison import SideFile
from tests.compare.pairs import compared, places
from tests.support import CACHE

pytestmark = pytest.mark.real
FAITHFUL = ("identical", "consistent-rounding")
DOWN, EMBEDDING, NORM = "blk.1.ffn_down.weight", "token_embd.weight", "blk.1.ffn_norm.weight"


def cases(every, quick):
    return list(every) if os.environ.get("MODELINTAKE_EVERY_CASE") else quick


def tensors(path):
    """For each tensor: its type, its shape, and its bytes in the file, which can be written."""
    layout = OpenFile(SideFile(path.name, str(path))).header.layout
    data = np.memmap(path, "u1", "c" if path.is_relative_to(CACHE) else "r+")[layout.data_start :]
    return {
        one.name: (
            one.type,
            one.shape,
            data[one.start :][: np.prod(one.shape) * one.type.size // one.type.elements],
        )
        for one in layout.tensors
    }


QUANTS = [(q, m) for q in ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0", "IQ4_XS") for m in (False, True)]


@pytest.mark.parametrize(("quant", "imatrix"), cases(QUANTS, [("Q4_K_M", False)]))
def test_a_faithful_quantisation_shows_no_difference(quant, imatrix):
    found = compared(real.download(real.SMOLLM), quantised.smollm(quant, imatrix=imatrix))
    assert (found.differences, found.unchecked) == ((), ()) and found.weights in FAITHFUL


def nudged(weights, size, rows=slice(None), rank=None):
    chance, part = np.random.default_rng(1), weights[rows]
    change = chance.standard_normal(part.shape)
    if rank:
        change = chance.standard_normal((len(part), rank)) @ chance.standard_normal((rank, part.shape[1]))
    part += change * size * np.linalg.norm(part) / np.linalg.norm(change)


def scaled(weights):
    weights[11] *= 1.25


def exchanged(weights):
    weights[[500, 900]] = weights[[900, 500]]


def moved(weights):
    weights[20, 33] += weights[20].std()


# Each tensor, its edit, and the rows that must be named, where the edit has few.
EDITS = {
    "blk.0.attn_q.weight": (lambda w: nudged(w, 0.005, rank=8), None),
    "blk.2.ffn_down.weight": (lambda w: nudged(w, 0.002, rank=1), None),
    "blk.3.ffn_down.weight": (lambda w: nudged(w, 0.2, slice(2, 5)), (2, 3, 4)),
    "blk.4.ffn_up.weight": (scaled, (11,)),
    DOWN: (moved, (20,)),
    EMBEDDING: (exchanged, (500, 900)),
    NORM: (lambda w: nudged(w, 0.001), None),
}


@pytest.mark.parametrize("imatrix", cases([False, True], [False]))
def test_each_edit_is_found_and_placed(tmp_path, imatrix):
    if imatrix:
        edited = tmp_path / "f16.gguf"
        shutil.copyfile(real.smollm_gguf("F16"), edited)
    else:  # only the edited tensors are quantised again, by the function that `llama-quantize` calls
        edited = tmp_path / "q4.gguf"
        shutil.copyfile(real.smollm_gguf(), edited)
    source, target = tensors(real.smollm_gguf("F16")), tensors(edited)
    for name, (edit, _) in EDITS.items():
        kind, shape, data = source[name]
        weights = np.array(grids.floats(np.asarray(data), kind.name).reshape(shape))
        edit(weights)
        kind, _, data = target[name]
        stored = quantised.quantise_matrix(np.atleast_2d(weights), kind.name)
        data[:] = np.frombuffer(stored, "u1")
    if imatrix:
        edited = quantised.quantise(edited, tmp_path / "q4.gguf", "Q4_K_M", quantised.smollm_imatrix())
    found = compared(real.download(real.SMOLLM), edited)
    assert found.weights == "edited" and places(found).keys() == EDITS.keys()
    assert all(rows in (None, places(found)[name]) for name, (_, rows) in EDITS.items())


TYPES = ["Q8_0", "Q6_K", "Q5_K", "Q4_K", "Q3_K", "Q2_K", "Q5_0", "Q5_1", "Q4_0", "Q4_1", "IQ4_NL", "IQ4_XS"]


@pytest.mark.parametrize("imatrix", [False, True])
@pytest.mark.parametrize("kind", [*TYPES, "MXFP4"])
def test_each_type_passes_when_faithful_and_names_an_edited_row(tmp_path, kind, imatrix):
    chance = np.random.default_rng(0)
    weights = (chance.standard_t(6, (64, 1024)) * 0.05).astype("<f2")
    importance = chance.lognormal(0, 1, 1024) if imatrix else None
    original = tiny.gguf(tmp_path / "a.gguf", tensors={"big": weights})

    def against(values):
        raw = tiny.Raw(
            quantised.TYPE_IDS[kind], values.shape, quantised.quantise_matrix(values, kind, importance)
        )
        return compared(original, tiny.gguf(tmp_path / "b.gguf", tensors={"big": raw}))

    assert against(weights).exit_code == 0
    edited = weights.astype("f4")
    nudged(edited, 0.2, slice(7, 8))
    assert places(against(edited)) == {"big": (7,)}


KNOWN = [name for name in families.MODELS if name != "gpt2"]


@pytest.mark.parametrize("family", cases(KNOWN, []))
def test_each_family_is_mapped_as_the_converter_maps_it(tmp_path, family):
    servers.library("torch", "transformers")
    folder, made = families.converted(family)
    found = compared(folder, made)
    assert (found.weights, found.differences, found.unchecked) == ("identical", (), ())
    edited = tmp_path / made.name
    shutil.copyfile(made, edited)
    every = tensors(edited)
    for _, _, data in every.values():
        data[-1] ^= 0x20
    assert places(compared(folder, edited)).keys() == every.keys()


@pytest.mark.parametrize("family", cases(["gpt2"], []))
def test_a_family_with_no_mapping_is_never_a_pass(family):
    found = compared(*families.converted(family))
    assert found.weights == "cannot-tell" and found.exit_code
