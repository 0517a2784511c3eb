"""Safetensors, through Transformers. Imported only in the sandbox; `steps.py` describes the calls."""

import mmap
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from transformers.models.auto import modeling_auto

from modelintake.core.errors import Refusal
from modelintake.core.results import Task
from modelintake.trial import transformers_media as media
from modelintake.trial import transformers_weights as weights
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

_NO_MEMORY = re.compile(r"can(no|')t allocate memory|bad_alloc|not enough memory", re.IGNORECASE)
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.spm", "tekken.json")
_NO_CONTEXT_LIMIT = 2**20
_MEDIA_TOKENS = 8
# These kinds must run on a picture or a sound alone. Others (a codec, a video model) may well need more.
_PLAIN_MEDIA = re.compile(r".*(?:For(?:Image|Audio)Classification|ForCTC)|Whisper.*ConditionalGeneration")


@contextmanager
def _blamed(doing: str) -> Iterator[None]:
    """Sort whatever the libraries raise into the model's fault and the machine's."""
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())
        if isinstance(error, ImportError) or isinstance(error.__cause__, ImportError):
            raise weights.unknown(f"needs another library for this model: {reason.rstrip('.')}") from error
        if _NO_MEMORY.search(reason):
            raise MemoryError(reason) from error
        message = f"Transformers could not {doing}: {type(error).__name__}: {reason}"
        raise Refusal("trial-failed", message) from error


class _TransformersModel:
    def __init__(self, job: Job) -> None:
        torch.set_num_threads(job.threads)
        with _blamed("load the model"):
            self.config = weights.read_config(job.model)
            self.net = weights.load_model(job.model, self.config, structure_only=job.structure_only)
        self.generates = self.net.can_generate()
        self.folder, self.medium = Path(job.model.folder), media.medium_of(self.net)
        self.takes_text = self.net.main_input_name == "input_ids" and not self.medium
        self.task = self.medium or _text_task(self.net)
        self.is_plain_media = bool(_PLAIN_MEDIA.fullmatch(type(self.net).__name__))
        if self.medium:
            media.require_processor(self.folder, self.config)
        # These kinds must run on text alone. Others (CLIP, speech synthesis) may well need more.
        self.plain = (
            type(self.net).__name__
            in {
                *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values(),
                *modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.values(),
                *modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES.values(),
            }
            and not self.config.sub_configs
        )
        if job.adapter:
            with _blamed("apply the adapter to its base"):
                self.net = weights.apply_adapter(self.net, job.adapter)
        self.tokenizer: Any = None
        self.prompt: Any = None
        self.question = ""
        folders = [Path(files.folder) for files in (job.adapter, job.model) if files]
        folder = next((f for f in folders if any(any(f.glob(name)) for name in _VOCABULARIES)), None)
        self.why_not = "it has no tokenizer" if self.takes_text else "it does not take text"
        if folder and (self.takes_text or self.generates or type(self.net).__name__.endswith("ForCTC")):
            try:
                with _blamed("load the tokenizer"):
                    self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **weights.OFFLINE)
            except Refusal as refusal:
                if (self.plain or self.is_plain_media) and refusal.finding.code == "trial-failed":
                    raise
                self.why_not = f"its tokenizer did not load ({refusal.finding.message.rstrip('.')})"

    def generate(self, limit: Limit) -> Answer:
        given, start = self.prompt["input_ids"].shape[1], time.monotonic()
        context = getattr(self.config.get_text_config(), "max_position_embeddings", None) or -1
        output = self.net.generate(
            input_ids=self.prompt["input_ids"],
            attention_mask=torch.ones_like(self.prompt["input_ids"]),
            max_new_tokens=room_for_answer(
                given, context if context > 0 else _NO_CONTEXT_LIMIT, limit.tokens
            ),
            max_time=limit.seconds,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            cache_implementation=None,  # a static cache would want a compiler
            tokenizer=self.tokenizer,
            output_logits=True,
            return_dict_in_generate=True,
        )
        for scores in output.logits:
            check_output(float(scores.min()), float(scores.max()))
        made = output.sequences[0, -len(output.logits) :]
        return Answer(
            self.tokenizer.decode(made, skip_special_tokens=True), len(made), time.monotonic() - start
        )

    def embed(self) -> Answer:
        start = time.monotonic()
        _check(self.net(input_ids=self.prompt["input_ids"]))
        return Answer(None, self.prompt["input_ids"].shape[1], time.monotonic() - start)

    def rank(self) -> Answer:
        """Each pair goes alone, since some tokenizers cannot pad."""
        start, scores, count = time.monotonic(), [], 0
        for passage in PASSAGES:
            pair = self.tokenizer(self.question, passage, return_tensors="pt")
            scores.append(_check(self.net(**pair)).flatten()[0])
            count += pair["input_ids"].shape[1]
        return Answer(PASSAGES[int(torch.stack(scores).argmax())], count, time.monotonic() - start)

    def perceive(self, limit: Limit) -> Answer:
        """Transcribe, caption, classify or encode a sound or a picture."""
        assert self.medium
        try:
            with _blamed("prepare an input with the model's processor"):
                inputs = media.inputs(self.net, self.folder, self.medium)
        except Refusal as refusal:
            if refusal.finding.code == "trial-failed" and not self.is_plain_media:
                return Answer(None, 0, 0)
            raise
        start = time.monotonic()
        if self.generates:
            made = self.generate_from(inputs, limit.seconds)
            words = self.tokenizer and self.tokenizer.decode(made, skip_special_tokens=True)
            return Answer(words, max(len(made), 1), time.monotonic() - start)
        best = _check(self.net(**inputs))[0].argmax(-1)
        words = None
        if type(self.net).__name__.endswith("Classification") and best.ndim == 0:
            words = str(self.config.id2label.get(int(best), int(best)))
        elif self.tokenizer:
            words = self.tokenizer.decode(best)
        return Answer(words, 1, time.monotonic() - start)

    def generate_from(self, inputs: dict[str, Any], seconds: float) -> Any:
        """The tokens of a short answer. Whisper's `generate` hides its scores, so a hook checks them."""

        def check_scores(_module: Any, _arguments: Any, output: Any) -> None:
            _check(output)

        with self.net.register_forward_hook(check_scores):
            made = self.net.generate(
                **inputs, max_new_tokens=_MEDIA_TOKENS, max_time=seconds, do_sample=False, num_beams=1
            )
        return (made if torch.is_tensor(made) else made["sequences"])[0]

    def look(self) -> str:
        """Show a picture to a chat model that sees. Says why not, since it can chat all the same."""
        try:
            with _blamed("show the model a picture"), torch.inference_mode():
                media.require_processor(self.folder, self.config)
                output = self.net(**media.chat_inputs(self.net, self.folder))
        except Refusal as refusal:
            return refusal.finding.message
        _check(output)
        return ""


def _text_task(net: Any) -> Task:
    name = type(net).__name__
    if net.can_generate():
        return "text"
    if name.endswith("ForSequenceClassification") and net.config.num_labels == 1:
        return "ranking"
    return "classification" if name.endswith(("Classification", "QuestionAnswering")) else "embedding"


def _check(output: Any) -> Any:
    """The first tensor of a model's output, once it is seen to be sound. A single score cannot vary."""
    values = next(filter(torch.is_tensor, output if isinstance(output, tuple) else output.values()))
    check_output(float(values.min()) if values.numel() > 1 else -float("inf"), float(values.max()))
    return values


_model: _TransformersModel


def self_test(scratch: str) -> str:
    transformers.logging.disable_progress_bar()
    try:
        mmap.mmap(-1, 1, mmap.MAP_PRIVATE, mmap.PROT_WRITE | mmap.PROT_EXEC).close()
    except OSError:  # `MemoryDenyWriteExecute=yes`, under which oneDNN cannot compile its kernels
        torch.backends.mkldnn.enabled = False
    folder, words = Path(scratch, "sample"), {"hello": 0, "there": 1, "end": 2}
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(words), **sizes)
    transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "hello"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter)
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    load(Job(Files(str(folder), ("model.safetensors",))))
    if problem := pose("hello"):
        raise RuntimeError(problem)
    run(Limit(tokens=2, seconds=60))
    return f"transformers {transformers.__version__}, torch {torch.__version__}"


def load(job: Job) -> Loaded:
    global _model
    _model = _TransformersModel(job)
    if _model.tokenizer is None and not _model.medium:
        return Loaded(None, _model.why_not)
    sees = _model.task == "text" and "vision_config" in _model.config.sub_configs
    if sees and job.looks and not job.structure_only:
        left_out = _model.look()
        return Loaded("text", left_out=left_out, has_looked=not left_out)
    return Loaded("text" if _model.generates else "vectors", task=_model.task)


def pose(prompt: str) -> str | None:
    if _model.medium:
        return None
    _model.question = prompt
    problem, templated, tokenizer = None, None, _model.tokenizer
    if tokenizer.chat_template and _model.generates:
        try:
            templated = tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        except RUNAWAY as error:
            raise Refusal(
                "trial-failed", f"The chat template never ends ({type(error).__name__})."
            ) from error
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
    _model.prompt = None
    try:
        with _blamed("tokenize a question"):
            _model.prompt = tokenizer(
                templated or prompt, add_special_tokens=not templated, return_tensors="pt"
            )
    except Refusal:
        if _model.plain:
            raise
    return problem


def run(limit: Limit) -> Answer:
    with _blamed("run the model"), torch.inference_mode():
        try:
            if _model.medium:
                return _model.perceive(limit)
            if _model.task == "ranking":
                return _model.rank()
            return _model.generate(limit) if _model.generates else _model.embed()
        except (Refusal, MemoryError):
            raise
        except Exception:
            if _model.plain or _model.is_plain_media:
                raise
            return Answer(None, 0, 0)
