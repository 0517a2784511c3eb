"""GGUF, through llama-cpp-python. Imported only in the sandbox; `steps.py` describes the calls.

This uses the C interface, because the `Llama` class can neither check a model without reading its weights nor
run one that has an encoder, and it hides both the output values and the reason for a failure.
"""

import ctypes
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np
from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from modelintake.core.errors import Refusal
from modelintake.trial import sample
from modelintake.trial.steps import (
    PASSAGES,
    RUNAWAY,
    Answer,
    Files,
    Job,
    Limit,
    Loaded,
    check_output,
    room_for_answer,
)

_LOG_ERROR = 4  # the highest of ggml's levels; the bindings' own comment lists them in an older order
_TOO_NEW = re.compile(
    r"unknown (model architecture|pre-tokenizer type|tokenizer)|unsupported model architecture"
    r"|invalid ggml type|cannot be used as main model|unknown projector type"
)
_NO_MEMORY = re.compile(r"(failed|unable) to allocate|bad_alloc|cannot allocate memory", re.IGNORECASE)
_CHECK_TOKENS = 64

_errors: deque[str] = deque(maxlen=20)


def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _LOG_ERROR:
        line = " ".join(text.decode(errors="replace").split())
        _errors.append(re.sub(r"^(\w+_\w+: |error loading model( \w+)?: )+", "", line))


_log_callback = llama.llama_log_callback(_keep_errors)


def _fault(doing: str) -> Exception:
    """The C interface returns only null or a number, and puts the reason in its log."""
    reason = _errors[0] if _errors else "it gives no reason"
    if _TOO_NEW.search(reason):
        return Refusal(
            "not-tried", f"llama-cpp-python {llama.__version__} does not know this model: {reason}."
        )
    if any(map(_NO_MEMORY.search, _errors)):
        return MemoryError(reason)
    return Refusal("trial-failed", f"llama.cpp could not {doing}: {reason}.")


def _path(files: Files) -> bytes:
    return os.fsencode(Path(files.folder, files.weights[0]))


class _LlamaModel:
    def __init__(self, job: Job) -> None:
        self.job = job
        settings = llama.llama_model_default_params()
        settings.n_gpu_layers = 0
        settings.use_extra_bufts = False  # repacking would make a second copy of the weights
        if job.structure_only:
            settings.no_alloc, settings.load_mode = True, llama.LLAMA_LOAD_MODE_NONE
        _errors.clear()
        self.handle = llama.llama_model_load_from_file(_path(job.model), settings)
        if not self.handle:
            if job.ollama_only:
                raise Refusal("not-tried", f"Only Ollama loads this file: {job.ollama_only}.")
            raise _fault("load the model")
        self.adapter = job.adapter and llama.llama_adapter_lora_init(self.handle, _path(job.adapter))
        if job.adapter and not self.adapter:
            raise _fault("apply the adapter to its base")
        self.vocabulary = llama.llama_model_get_vocab(self.handle)
        self.ranks = job.task == "ranking"
        self.embeds = job.task != "text" or not llama.llama_model_has_decoder(self.handle)
        self.question = ""
        self.prompt: list[int] = []

    def token_text(self, token: int) -> str:
        return (
            llama.llama_vocab_get_text(self.vocabulary, token).decode(errors="replace") if token >= 0 else ""
        )

    def tokenize(self, text: str) -> list[int]:
        data = text.encode(errors="replace")
        count = -llama.llama_tokenize(self.vocabulary, data, len(data), None, 0, True, True)
        tokens = (llama.llama_token * count)()
        llama.llama_tokenize(self.vocabulary, data, len(data), tokens, count, True, True)
        doubled = tokens[:2] == [llama.llama_vocab_bos(self.vocabulary)] * 2  # the template had one already
        return list(tokens[doubled:])

    def piece(self, token: int) -> bytes:
        data = ctypes.create_string_buffer(1024)
        length = llama.llama_token_to_piece(self.vocabulary, token, data, len(data), 0, False)
        return data.raw[: max(length, 0)]

    @contextmanager
    def context(self, tokens: int, *, at_once: bool = False) -> Iterator[Any]:
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = tokens
        if at_once or self.embeds or llama.llama_model_has_encoder(self.handle):
            settings.n_ubatch = tokens  # an encoder must see its whole input at once
        settings.n_threads = settings.n_threads_batch = self.job.threads
        settings.embeddings = self.embeds
        if self.ranks:
            settings.pooling_type = llama.LLAMA_POOLING_TYPE_RANK
        _errors.clear()
        context = llama.llama_init_from_model(self.handle, settings)
        if not context:
            raise _fault("set the model up")
        if self.adapter:
            adapters = (type(self.adapter) * 1)(self.adapter)
            if llama.llama_set_adapters_lora(context, adapters, 1, (ctypes.c_float * 1)(1)):
                raise _fault("apply the adapter to its base")
        try:
            yield context
        finally:
            llama.llama_free(context)


def _feed(step: Any, context: Any, tokens: Sequence[int]) -> None:
    array = (llama.llama_token * len(tokens))(*tokens)
    if step(context, llama.llama_batch_get_one(array, len(tokens))):
        raise _fault("run the model")


def _output(pointer: Any, count: int) -> Any:
    if not pointer:
        raise _fault("get any output from the model")
    values = np.ctypeslib.as_array(pointer, (count,))
    # A single score cannot vary.
    check_output(float(values.min()) if count > 1 else -float("inf"), float(values.max()))
    return values


_model: _LlamaModel


def self_test(scratch: str) -> str:
    llama.llama_log_set(_log_callback, None)
    llama.llama_backend_init()
    sample.write_gguf(Path(scratch, "sample.gguf"))
    for structure_only in (True, False):
        load(Job(Files(scratch, ("sample.gguf",)), structure_only=structure_only))
    if problem := pose("Hello"):
        raise RuntimeError(problem)
    run(Limit(tokens=2, seconds=60))
    return f"llama-cpp-python {llama.__version__}"


def load(job: Job) -> Loaded:
    global _model
    _model = _LlamaModel(job)
    if llama.llama_vocab_type(_model.vocabulary) == llama.LLAMA_VOCAB_TYPE_NONE:
        return Loaded(None, "it does not take text")
    if llama.llama_model_is_diffusion(_model.handle):
        return Loaded(None, "it is a diffusion model")
    if job.structure_only:
        with _model.context(_CHECK_TOKENS):  # building the graph checks that the sizes agree
            pass
    if _model.embeds:
        return Loaded("vectors", task="ranking" if _model.ranks else "embedding")
    if not (job.projector and job.looks) or job.structure_only:
        return Loaded("text")
    try:
        return Loaded("text", has_looked=_try_projector(job.projector))
    except Refusal as refusal:
        if refusal.finding.code != "not-tried":
            raise
        return Loaded("text", left_out=refusal.finding.message)


def _try_projector(path: str) -> bool:
    """Load it, and show the model a picture through it. False for one that takes only sound."""
    try:
        from llama_cpp import mtmd_cpp as mtmd
    except (OSError, RuntimeError):
        raise Refusal("not-tried", "This llama-cpp-python was built without libmtmd.") from None
    mtmd.mtmd_helper_log_set(_log_callback, None)
    settings = mtmd.mtmd_context_params_default()
    settings.use_gpu, settings.warmup, settings.n_threads = False, False, _model.job.threads
    _errors.clear()
    if not (projector := mtmd.mtmd_init_from_file(os.fsencode(path), _model.handle, settings)):
        raise _fault(f"load the projector {Path(path).name}")
    try:
        if not mtmd.mtmd_support_vision(projector):
            return False
        pixels, words = sample.picture(), mtmd.mtmd_default_marker() + b" What is this?"
        data = (ctypes.c_uint8 * pixels.size).from_buffer_copy(pixels.tobytes())
        pictures = (ctypes.c_void_p * 1)(mtmd.mtmd_bitmap_init(pixels.shape[1], pixels.shape[0], data))
        question, chunks = mtmd.mtmd_input_text(words, len(words), True, True), mtmd.mtmd_input_chunks_init()
        if mtmd.mtmd_tokenize(projector, chunks, ctypes.byref(question), pictures, 1):
            raise _fault("prepare a picture for the projector")
        tokens, end = mtmd.mtmd_helper_get_n_tokens(chunks), ctypes.byref(llama.llama_pos(0))
        with _model.context(tokens + _CHECK_TOKENS, at_once=True) as context:
            if mtmd.mtmd_helper_eval_chunks(projector, context, chunks, 0, 0, tokens, True, end):
                raise _fault("show the model a picture")
            _output(llama.llama_get_logits_ith(context, -1), llama.llama_vocab_n_tokens(_model.vocabulary))
        return True
    finally:
        mtmd.mtmd_free(projector)


def pose(prompt: str) -> str | None:
    problem = None
    template = llama.llama_model_chat_template(_model.handle, None)
    if template and not _model.embeds:
        end, begin = (f(_model.vocabulary) for f in (llama.llama_vocab_eos, llama.llama_vocab_bos))
        try:
            render = Jinja2ChatFormatter(template.decode(), _model.token_text(end), _model.token_text(begin))
            prompt = (
                render(messages=[{"role": "user", "content": prompt}], enable_thinking=False).prompt or prompt
            )
        except RUNAWAY as error:
            raise Refusal(
                "trial-failed", f"The chat template never ends ({type(error).__name__})."
            ) from error
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
    _model.question, _model.prompt = prompt, _model.tokenize(prompt)
    return problem


def _rank() -> Answer:
    start, count = time.monotonic(), 0
    for passage in PASSAGES:
        tokens = _model.tokenize(f"{_model.question} {passage}")
        count += len(tokens)
        with _model.context(len(tokens)) as context:
            _feed(llama.llama_decode, context, tokens)
            _output(llama.llama_get_embeddings_seq(context, 0), 1)
    return Answer(None, count, time.monotonic() - start)


def run(limit: Limit) -> Answer:
    if _model.ranks:
        return _rank()
    handle, pending = _model.handle, _model.prompt
    most = room_for_answer(len(pending), llama.llama_model_n_ctx_train(handle), limit.tokens)
    with _model.context(len(pending) + most) as context:
        start = time.monotonic()
        if _model.embeds:
            _feed(llama.llama_decode, context, pending)
            pooled = llama.llama_get_embeddings_seq(context, 0)
            _output(
                pooled or llama.llama_get_embeddings_ith(context, -1), llama.llama_model_n_embd_out(handle)
            )
            return Answer(None, len(pending), time.monotonic() - start)
        if llama.llama_model_has_encoder(handle):
            _feed(llama.llama_encode, context, pending)
            first = llama.llama_model_decoder_start_token(handle)
            pending = [first if first >= 0 else llama.llama_vocab_bos(_model.vocabulary)]
        pieces: list[bytes] = []
        while len(pieces) < most:
            _feed(llama.llama_decode, context, pending)
            scores = _output(
                llama.llama_get_logits_ith(context, -1), llama.llama_vocab_n_tokens(_model.vocabulary)
            )
            pending = [int(scores.argmax())]
            ended = llama.llama_vocab_is_eog(_model.vocabulary, pending[0])
            pieces.append(b"" if ended else _model.piece(pending[0]))
            if ended or time.monotonic() - start > limit.seconds:
                break
        return Answer(b"".join(pieces).decode(errors="replace"), len(pieces), time.monotonic() - start)
