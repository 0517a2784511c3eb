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
from modelintake.trial import transformers_weights as weights
from modelintake.trial.steps import RUNAWAY, Answer, Files, Job, Limit, Loaded, check_output, room_for_answer

_NO_MEMORY = re.compile(r"can(no|')t allocate memory|bad_alloc|not enough memory", re.IGNORECASE)
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.spm", "tekken.json")
_NO_CONTEXT_LIMIT = 2**20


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
        self.takes_text = self.net.main_input_name == "input_ids"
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
        folders = [Path(files.folder) for files in (job.adapter, job.model) if files]
        folder = next((f for f in folders if any(any(f.glob(name)) for name in _VOCABULARIES)), None)
        self.why_not = "it has no tokenizer" if self.takes_text else "it does not take text"
        if folder and self.takes_text:
            try:
                with _blamed("load the tokenizer"):
                    self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **weights.OFFLINE)
            except Refusal as refusal:
                if self.plain and refusal.finding.code == "trial-failed":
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
        values = self.net(input_ids=self.prompt["input_ids"])[0]
        # A reranker gives a single score, which cannot vary.
        lowest = float(values.min()) if values.numel() > 1 else -float("inf")
        check_output(lowest, float(values.max()))
        return Answer(None, self.prompt["input_ids"].shape[1], time.monotonic() - start)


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
    if _model.tokenizer is None:
        return Loaded(None, _model.why_not)
    return Loaded("text" if _model.generates else "vectors")


def pose(prompt: str) -> str | None:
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
            return _model.generate(limit) if _model.generates else _model.embed()
        except (Refusal, MemoryError):
            raise
        except Exception:
            if _model.plain:
                raise
            return Answer(None, 0, 0)
