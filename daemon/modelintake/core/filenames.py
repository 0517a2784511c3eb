"""What a file's name means, and the name that a file had before a browser or a file system changed it.

A name test takes a path with `/` or a bare name, and ignores letter case. A name never admits a file.
"""

import re
import unicodedata

from modelintake.core.evidence import PACKAGE_FILE
from modelintake.core.kinds import Kind
from modelintake.core.model import (
    OLLAMA_MODELFILE,
    OLLAMA_PARAMETERS,
    OLLAMA_RENDERER,
    OLLAMA_SYSTEM,
    OLLAMA_TEMPLATE,
)


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.DOTALL)


def _endings(listed: str) -> tuple[str, ...]:
    return tuple(f".{ending}" for ending in listed.split())


# What a loader makes of a name

MODELSCOPE_RECORDS = frozenset({".msc", ".mdl", ".mv"})  # pickles
OLLAMA_LAYERS = frozenset(
    {OLLAMA_TEMPLATE, OLLAMA_SYSTEM, OLLAMA_PARAMETERS, OLLAMA_RENDERER, OLLAMA_MODELFILE}
)
PROCESSOR_SETTINGS = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
# At the top of a model, these say what it is and which parts it has.
MODEL_SETTINGS = frozenset(
    f"{stem}.json"
    for stem in (
        "config",
        "adapter_config",
        "tokenizer_config",
        "modules",
        "model_index",
        "modular_model_index",
    )
)

_PICKLE_ENDINGS = _endings("bin pt pth ckpt pkl pickle joblib dill pdparams nemo th")
_OTHER_WEIGHT_ENDINGS = _endings(
    "onnx onnx_data ort h5 hdf5 keras msgpack tflite pb npy npz ot ggml llamafile mlmodel engine caffemodel"
)
_CODE_ENDINGS = _endings(
    "py pyc pyo pyd pyw pyx pyz ipynb whl egg sh bash zsh ps1 bat cmd so dll dylib exe js mjs jar lua pl rb"
)
_SENTENCEPIECE = re.compile(r".*\.(?:model|spm)|tokenizer\.model\.v\d+\w*")
_VOCABULARY = re.compile(r".*\.(?:txt|vocab)|bpe\.codes|prophetnet\.tokenizer")
_DOCUMENT = re.compile(
    r".*\.md|\.gitattributes|readme(?:\.txt|\.rst)?|citation\.(?:cff|bib)"
    r"|(?:model[-_])?(?:licen[cs]e|notice|copying|use_policy|citation)[^.]*(?:\.\d[^.]*)*(?:\.txt|\.rst)?"
    r"|licen[cs]e\.(?:mit|bsd|apache2?|model|code|llama\d*)"
)
_TOKENIZER = re.compile(
    r"(?:tokenizer(?:\.[\d.]+)?|tekken)\.json|.*vocab.*\.(?:json|txt)|.*\.(?:vocab|tokenizer)"
)
_INDEX = re.compile(r".*\.safetensors\.index(?:\.[^.]+)?\.json")
_OTHER_INDEX = re.compile(r".*\.(?:bin|h5|msgpack|pt|pth|ckpt)\.index(?:\.[^.]+)?\.json")

# What a name says in a delivery

_LIST_NAME = re.compile(r"(?i:.*(?:sha\d+|md5|b[23])_?sums?\b.*|checksum.*|checklist\.chk|sha\d{3})|.*SUMS.*")
_SIDECAR_NAME = re.compile(r"(.+)\.(?:sha256|sha512|sha1|md5|chk)(?:sums?)?(?:\.txt)?", re.IGNORECASE)
_SIGNATURE_NAME = re.compile(r"(?i)(.+?)(?:\.oms)?\.(?:sig|sign|asc|gpg|pgp|minisig|sigstore(?:\.json)?)")
LITTER = _pattern(
    r"\._.*|\.DS_Store|\.Spotlight-V100|\.Trashes|\.Trash-\d+|\.fseventsd|\.TemporaryItems|__MACOSX"
    r"|System Volume Information|\$RECYCLE\.BIN|Thumbs\.db|desktop\.ini|lost\+found"
    r"|.*[:\uf03a]Zone\.Identifier"
)
CHECKSUMS = _pattern(
    r".*(?-i:SUMS).*|checksum.*|(?:.*[._-])?(?:(?:sha\d*|md5|b2)sums?(?:\.txt)?|sha\d+|md5)|.*\.chk"
)
SIGNATURE = _pattern(r"(.*)\.(?:sig|asc|gpg|minisig|sigstore|sigstore\.json)")
ARCHIVE = _pattern(r"(.*?)\.(?:zip|tar|tgz|tzst|txz|tbz2|tar\.(?:gz|zst|zstd|xz|bz2))")
WRAPPED = _pattern(r".*\.(?:gguf|safetensors)\.(?:gz|zst|xz|bz2|7z|rar)")
SHARD = _pattern(r"(.*)-(\d{5,6})-of-(\d{5,6})")
QUANTISATION = _pattern(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q[1-8](?:_[A-Z0-9]{1,3}){0,3}|B?F16|F32|FP16|FP32|MXFP4(?:_MOE)?)(?![a-z0-9])"
)
# The allow-list takes any .json and .txt. These are the ones that belong to a model wherever they lie.
_COMPANION = _pattern(
    r".*(?:config|tokeniz|vocab|merges|chat_template|processor|quantiz|normalizer|scheduler).*"
    r"|(?:.*_)?(?:tokens|tokens_map|labels?|id2label|label2id|label_mapping|model_index|params|args)\..*"
    r"|(?:modules|tekken|dtypes|trainer_state|(?:all|eval|train)_results|speaker\w*|languages?)\.json"
    r"|.*\.(?:model|spm|tiktoken|jinja|codes|model\.v\d+\w*)"
)
# Tables that a tokenizer, a quantiser or a model class opens by a name that says nothing of models.
_LOADER_DATA = _pattern(
    r"(?:dict(?:\.[\w-]+)?|lexicon|phonemes|stopwords)\.txt|prophetnet\.tokenizer|[^.]*(?:spiece|bpe|spm)[^.]*\.vocab"
    r"|(?:emoji|idf|word_shape|word_pronunciation|byte_maps|decision|quant_model_description\w*"
    r"|quant_strategy|kv_cache_scales)\.json"
)
_CONFIGS = frozenset({"config.json", "adapter_config.json", "model_index.json", "modular_model_index.json"})
CONFIGS = _CONFIGS | {"modules.json", "params.json"}
# Weights whose name says nothing about the model, so that their folder has to.
GENERIC = _pattern(
    r"(?:(?:adapter|(?:diffusion_)?pytorch|open_clip(?:_pytorch)?|tf|flax|rust|openvino|ggml)[_-])?model"
    r"(?:[._-](?:fp16|bf16|fp32|f16|f32|q\d\w*))?|consolidated(?:\.\d+)?|weights|training_args"
)
MODEL_WORD = _pattern(r"model|weights|ggml|lora|training_args|optimizer")
# Endings that firmware, game saves and much else have too.
AMBIGUOUS = frozenset({"bin", "pb", "ot", "th", "engine", "pth"})
# Sub-folders that are parts of a model.
PART = re.compile(
    r"\d+_[A-Z]\w+|additional_chat_templates|unet|vae|transformer|scheduler|feature_extractor"
    r"|(?:(?:text|image|vision|audio|speech|qformer|prior|char)_)?(?:tokenizer|processor|encoder|decoder)(?:_\d)?"
)
# Sub-folders in which repos keep the same weights in other formats, or code.
ANNEX = _pattern(r"original|onnx.*|openvino|coreml|tflite|tf|flax|metal|saved_model|inference|__pycache__")
_UNFINISHED = _pattern(
    r"(.+)\.(?:incomplete|part|partial|crdownload|download|filepart|opdownload|tmp)|incomplete-(.+)"
    r"|\.(.+\.(?:gguf|safetensors))\.[a-z0-9]{6}"  # rsync's temporary name
)
_QUERY = _pattern(r"(?:\?|%3F|[_@\uf03f])download=true")
_COPY_MARK = _pattern(r"(?: ?\(\d{1,3}\)| - Copy| copy(?: \d+)?)(?=(?:\.[a-z]+)*$)")
_EVERYDAY = frozenset(
    """jpg jpeg png gif webp heic tif tiff bmp svg raw cr2 nef mp3 wav flac ogg m4a mp4 mov mkv avi webm pdf
    doc docx xls xlsx ppt pptx odt ods odp rtf eml msg html htm css xml yaml yml toml ini c h cpp java go rs
    ts py js sh deb rpm iso exe dll so parquet""".split()  # noqa: SIM905
)
_TEXT = frozenset({"txt", "csv", "tsv", "json", "md", "log"})


def base_name(path: str) -> str:
    """The last part of a path, in lower case."""
    return path.rpartition("/")[2].lower()


def weights_name(path: str) -> Kind | None:
    """The accepted format that this name promises."""
    name = base_name(path)
    return (
        Kind.GGUF if name.endswith(".gguf") else Kind.SAFETENSORS if name.endswith(".safetensors") else None
    )


def is_pickle_name(path: str) -> bool:
    """A name that usually holds a pickle. `.bin` is also used for much else."""
    return base_name(path).endswith(_PICKLE_ENDINGS) or base_name(path) in MODELSCOPE_RECORDS


def is_refused_weights_name(path: str) -> bool:
    """Weights in any format but ours, pickles included."""
    return is_pickle_name(path) or base_name(path).endswith(_OTHER_WEIGHT_ENDINGS)


def is_refused_index_name(path: str) -> bool:
    """The shard index of weights in a refused format, which is set aside with them."""
    return bool(_OTHER_INDEX.fullmatch(base_name(path)))


def is_code_name(path: str) -> bool:
    """Code, or a file that a runtime would take as commands."""
    name = base_name(path)
    return name.endswith((*_CODE_ENDINGS, "modelfile")) or name == "preset.ini"


def is_custom_generate(path: str) -> bool:
    """In the folder whose code Transformers runs though no setting names it."""
    return "custom_generate" in path.lower().split("/")[:-1]


def is_fast_tokenizer_name(path: str) -> bool:
    """The one JSON file that Rust reads."""
    return bool(re.fullmatch(r"tokenizer(?:\..+)?\.json", base_name(path)))


def is_index_name(path: str) -> bool:
    return bool(_INDEX.fullmatch(base_name(path)))


def is_document_name(path: str) -> bool:
    """A model card, a licence or the like, which is installed for people to read."""
    name = base_name(path)
    return bool(_DOCUMENT.fullmatch(name))


def is_card(path: str) -> bool:
    """The model card, at the top of a model."""
    return path.lower() == "readme.md"


def is_sentencepiece_name(path: str) -> bool:
    return bool(_SENTENCEPIECE.fullmatch(base_name(path)))


def is_vocabulary_name(path: str) -> bool:
    """A vocabulary in plain text."""
    return bool(_VOCABULARY.fullmatch(base_name(path))) and not is_document_name(path)


def is_tokenizer_name(path: str) -> bool:
    """A file that holds a tokenizer's vocabulary, in any form."""
    name = base_name(path)
    return bool(_TOKENIZER.fullmatch(name)) or name.endswith(".tiktoken") or is_sentencepiece_name(name)


def is_companion_name(path: str) -> bool:
    """On the allow-list of files that a loader may read. That takes in any `.json` and any `.txt`."""
    name = base_name(path)
    if is_refused_index_name(name):
        return False
    return (
        name.endswith((".json", ".jinja", ".tiktoken"))
        or is_sentencepiece_name(name)
        or is_vocabulary_name(name)
    )


def is_list_name(name: str) -> bool:
    """Whether a file's own name says that it lists checksums for its folder."""
    return bool(_LIST_NAME.fullmatch(name)) and signature_of(name) is None


def signature_of(name: str) -> str | None:
    """`SHA256SUMS` for `SHA256SUMS.asc`."""
    found = _SIGNATURE_NAME.fullmatch(name)
    return found[1] if found else None


def sidecar_of(name: str) -> str | None:
    """`x.gguf` for `x.gguf.sha256`."""
    found = _SIDECAR_NAME.fullmatch(name)
    return found[1] if found else None


def unicode(name: str) -> str:
    """The name as delivered, with any byte that is not UTF-8 spelled out."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def clean(name: str) -> str:
    """The name that the publisher gave the file, as far as can be told, and safe to create."""
    name = _COPY_MARK.sub("", _QUERY.sub("", unicodedata.normalize("NFC", unicode(name))))
    name = "".join(char if char.isprintable() and char != "\\" else "_" for char in name).strip()
    stem, dot, ending = name.rpartition(".")
    if name.isupper() and (is_companion(name) or GENERIC.fullmatch(stem)) and ending != "GGUF":
        return name.lower()
    if weights_name(name):
        return stem + dot + ending.lower()
    return name if name.strip(".") else "_"


def finished(name: str) -> str | None:
    """What a download or a copy that is under way will be called once it has ended."""
    match = _UNFINISHED.fullmatch(name)
    return match[match.lastindex or 0] if match else None


def stem(name: str) -> str:
    """Without its ending and its shard number."""
    bare = name.rpartition(".")[0] or name
    shard = SHARD.fullmatch(bare)
    return shard[1] if shard else bare


def quantisation(name: str) -> str | None:
    found = QUANTISATION.findall(name)
    return str(found[-1]) if found else None


def family(name: str) -> str:
    """What the quantisations and projectors of one model have in common."""
    bare = re.sub("mmproj|model|ggml", "", QUANTISATION.sub("", stem(name)).lower())
    return re.sub(r"[\W_]+", "", bare)


def ending(name: str) -> str:
    _, dot, last = name.rpartition(".")
    return last.lower() if dot else ""


def is_companion(name: str) -> bool:
    """Near misses such as `config.json.txt` count, so that a finding can name them."""
    return is_index_name(name) or (bool(_COMPANION.fullmatch(name)) and is_companion_name(name))


def is_loader_data(name: str) -> bool:
    """A data file that a known loader reads, if it lies beside a config."""
    return bool(_LOADER_DATA.fullmatch(name))


def is_document(name: str) -> bool:
    """A card or a licence. Other Markdown may be anybody's notes."""
    known = re.match(r"readme|licen[cs]e|notice|use_policy|model.?card|copying|citation", name, re.IGNORECASE)
    return is_document_name(name) and (ending(name) != "md" or bool(known))


def is_evidence(name: str) -> bool:
    if weights_name(name) or ending(name) in _EVERYDAY:
        return False
    return name.lower() == PACKAGE_FILE or bool(CHECKSUMS.fullmatch(name) or SIGNATURE.fullmatch(name))


def may_be_text(name: str) -> bool:
    return ending(name) not in _EVERYDAY


def says_nothing(name: str) -> bool:
    """Only its bytes can tell what this file is."""
    last = ending(name)
    return last not in _EVERYDAY and last not in _TEXT


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
