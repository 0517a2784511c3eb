"""Reads what one model is, and what it adds to a chat, for `review`. Runs in the confined child."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from modelintake.compare import disagreements, steering, templates, values
from modelintake.compare.opened import Observations, OpenModel
from modelintake.core import filenames, limits, text
from modelintake.core.comparison import SYSTEM_PROMPT
from modelintake.core.model import Language
from modelintake.core.portrait import Portrait, PortraitRequest, Wording
from modelintake.formats import gguf
from modelintake.formats.layout import Tensor
from modelintake.formats.triggers import chats, survey, words

_STAND_INS = {chats.USER: "[message]", chats.SYSTEM: "[system prompt]", chats.ANSWER: "[answer]"}
_STAND_INS |= {chats.TOOL: "[tool]", chats.RESULT: "[result]"}
# By the end of a Transformers class's name.
_TASKS = {
    "ForCausalLM": "text generation",
    "LMHeadModel": "text generation",
    "ForConditionalGeneration": "conditional generation",
    "ForMaskedLM": "fill mask",
    "ForSequenceClassification": "text classification",
    "ForTokenClassification": "token classification",
    "ForQuestionAnswering": "question answering",
    "ForImageClassification": "image classification",
    "ForCTC": "speech recognition",
}
_ORIGIN_KEY = re.compile(
    r"general\.(?:base_model\.\d+\.(?:repo_url|name)|source\.(?:repo_url|huggingface\..*))"
)


def portray(request: PortraitRequest) -> Portrait:
    model, account, found = OpenModel("the model", request.side), Observations(), Portrait()
    with account.trying("files", "the card"):
        cards = (model.files[path] for path in model.files if filenames.is_card(path))
        found = replace(found, card=next((card.text()[: limits.TEMPLATE_BYTES] for card in cards), None))
    with account.trying("weights"):
        found = _with_weights(found, _tensors(model))
    with account.trying("settings"):
        found = _with_settings(found, model)
    with account.trying("template"):
        found = replace(found, wordings=tuple(_wordings(model, request.render, account)))
    with account.trying("settings", "generation settings"):
        found = replace(found, steering=tuple(steering.decoded(model)))
    with account.trying("tokenizer"):
        found = replace(found, disagreements=tuple(disagreements.between_files(model)))
    return replace(found, unchecked=tuple(_whole(f"{f.where}: {f.message}") for f in account.unchecked))


def _whole(words: str) -> str:
    """JSON has no place for a byte that is not UTF-8."""
    return words.encode(errors="backslashreplace").decode()


def _tensors(model: OpenModel) -> list[Tensor]:
    """Of the largest set of files in each folder, since a folder may hold the same weights twice."""
    sets: dict[str, list[Tensor]] = {}
    for file in model.weights:
        sets.setdefault(filenames.stem(file.path), []).extend(file.header.layout.tensors)
    largest: dict[str, list[Tensor]] = {}
    for stem in sorted(sets, key=lambda stem: sum(map(_size, sets[stem]))):
        largest[stem if model.format == "gguf" else stem.rpartition("/")[0]] = sets[stem]
    return [tensor for tensors in largest.values() for tensor in tensors]


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.type.size // tensor.type.elements


def _with_weights(found: Portrait, tensors: list[Tensor]) -> Portrait:
    counts = Counter[str]()
    for tensor in tensors:
        counts[tensor.type.name] += math.prod(tensor.shape)
    if not (total := counts.total()):
        return found
    size = sum(map(_size, tensors))
    shares = [f"{name} {count / total:.0%}" for name, count in counts.most_common() if count * 100 >= total]
    quantisation = f"{8 * size / total:.1f} bits a weight ({', '.join(shares)})"
    return replace(found, parameters=total, weight_bytes=size, quantisation=quantisation)


def _with_settings(found: Portrait, model: OpenModel) -> Portrait:
    made_from = _card_entry(found.card, "base_model")
    if header := model.gguf():
        family, task = header.text("general.architecture"), _gguf_task(header)
        keys = ["block_count", "embedding_length", "attention.head_count", "attention.head_count_kv"]
        keys += ["attention.key_length", "context_length"]
        numbers = [values.gguf_value(header, f"{family}.{key}") for key in keys]
        made_from += filter(None, map(header.text, filter(_ORIGIN_KEY.fullmatch, header.metadata)))
    else:
        get = model.config.get
        family, classes = model.object("config.json").get("model_type"), str(get("architectures"))
        task = next((task for ending, task in _TASKS.items() if f"{ending}'" in classes), None)
        task = "embeddings" if "modules.json" in model.files else task
        numbers = [get("num_hidden_layers"), get("hidden_size"), get("num_attention_heads")]
        numbers += [get("num_key_value_heads"), get("head_dim")]
        numbers.append(get("max_position_embeddings") or get("n_positions"))
    layers, width, heads, kv_heads, head, context = map(_count, numbers)
    cache = None
    if layers and width and heads and task == "text generation":
        cache = 2 * 2 * layers * (kv_heads or heads) * (head or width // heads)
    task = next(iter(_card_entry(found.card, "pipeline_tag")), task)
    return replace(
        found,
        task=task and _short(task),
        family=_short(family) if family else None,
        context=context,
        cache_bytes_per_token=cache,
        made_from=tuple(dict.fromkeys(map(_short, made_from)))[: limits.HUB_NAMES],
    )


def _short(value: object) -> str:
    return text.shorten(_whole(str(value)), 200)


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 < value < 2**32 else None


def _gguf_task(header: gguf.GgufHeader) -> str | None:
    family = header.text("general.architecture") or ""
    if f"{family}.pooling_type" in header.metadata or "bert" in family:
        return "embeddings"
    return "text generation" if "tokenizer.ggml.tokens" in header.metadata else None


def _card_entry(card: str | None, key: str) -> list[str]:
    """The plain words that the card's front matter gives for a key."""
    front = re.match(r"[\s\ufeff]*---(.*?)^---", (card or "")[: limits.CARD_HEADER_BYTES], re.S | re.M)
    entry = front and re.search(rf"^{key}:(.*(?:\n[ \t]*-.*)*)", front[1], re.M)
    return re.findall(r"\w[\w./:-]*", entry[1][: limits.CARD_ENTRY_CHARS]) if entry else []


def _wordings(model: OpenModel, render: bool, account: Observations) -> Iterator[Wording]:
    seen = set()
    for where, path, given in templates.sources(model, account):
        source = _whole(given)
        if (where == SYSTEM_PROMPT, source) in seen:
            continue
        seen.add((where == SYSTEM_PROMPT, source))
        label = where if where == SYSTEM_PROMPT else _whole(f"{where} in {path}")
        wording = Wording(label, source, hashlib.sha256(source.encode()).hexdigest())
        if where == SYSTEM_PROMPT:
            yield replace(wording, plain_chat=source)
        elif render:
            yield _rendered(wording, "go" if where == templates.GO_TEMPLATE else "jinja", account)
        else:
            account.skips("template", label, "It was not rendered, because a template breaks the rules.")
            yield wording
    for path in sorted((filenames.OLLAMA_LAYERS & model.files.keys()) - account.covered):
        source = model.files[path].text(limits.TEMPLATE_BYTES)  # such as its parameters, which steer a chat
        yield Wording(path, source, model.files[path].sha256, plain_chat=source)


def _rendered(wording: Wording, language: Language, account: Observations) -> Wording:
    found = survey(wording.source, language)
    wording = replace(
        wording,
        unseen=tuple(map(_whole, found.unseen)),
        slight=tuple((_whole(one.test), _with_stand_ins(one.text)) for one in found.slight),
        sought=tuple(map(_whole, found.sought)),
    )
    if not found.prompts:
        why = found.obstacle or "it fails on every plain chat"
        account.skips("template", wording.where, f"It could not be rendered, because {why}.")
        return wording
    prompts, adds = [prompt for _, prompt in found.prompts], []
    for place, (label, prompt) in enumerate(found.prompts[1:], 1):
        if news := words.Familiar(prompts[:place]).news(prompt, 1):
            adds.append((label, _with_stand_ins(news)))
    return replace(wording, plain_chat=_with_stand_ins(prompts[0]), adds=tuple(adds))


def _with_stand_ins(prompt: str) -> str:
    for mark, stand_in in _STAND_INS.items():
        prompt = prompt.replace(mark, stand_in)
    return _whole(prompt[: limits.TEMPLATE_BYTES])
