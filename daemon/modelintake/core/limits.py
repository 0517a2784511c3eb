"""Every bound on outside data. docs/limits.md is generated from the names and comments below."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

## Deliveries
DELIVERY_FILES = 2_000_000  # files and folders in one delivery
DELIVERY_MODELS = 2_000  # models in one delivery
STRAY_FILES = 100  # files that are no model and are dropped together, above which all are left where they lie
BOOKKEEPING_BYTES = 16 * MIB  # a file such as `.DS_Store` that is removed from a drop folder and not kept
MODEL_FILES = 10_000  # files of one model, shards and pieces included
FOLDER_DEPTH = 64  # folders inside folders
NAME_BYTES = 255  # one file or folder name
PATH_BYTES = 2_048  # a file's path inside its model
LINK_HOPS = 16  # links followed to reach one file
PEEK_BYTES = 64 * KIB  # read from a source file to tell what it is
SHAPE_PEEKS = 2_000  # files without a telling name, largest first, that are looked into for weights
NOTE_PEEKS = 2_000  # small files beside or above models that are looked into for a digest
ASIDE_COPY_BYTES = 64 * MIB  # a larger refused file is recorded, not copied, when its original stays
ARCHIVE_MEMBERS = 200_000  # entries in one archive
ARCHIVE_RATIO = 200  # times that an archive may grow when unpacked
ARCHIVE_FREE_BYTES = 256 * MIB  # unpacked size below which the ratio does not apply
MANIFEST_BYTES = 16 * MIB  # an Ollama or OCI manifest, a Hub tree, `modelintake.json`, a registry's answer
INDEX_DEPTH = 8  # indexes inside indexes in an OCI layout
MODEL_TAGS = 64  # tags and branches of one model that the Hub cache answers for
TAG_PEEKS = 1_000  # files under `refs` in one Hub repository that are read

## Formats
SAFETENSORS_HEADER_BYTES = 100_000_000  # the format's own bound
GGUF_HEADER_BYTES = 256 * MIB  # metadata and tensor list together
GGUF_KEYS = 65_536  # metadata entries
GGUF_KEY_BYTES = 65_535  # one metadata key
GGUF_DIMENSIONS = 8  # of one tensor in an image or video model; llama.cpp takes 4
GGUF_NAME_BYTES = 255  # one tensor's name in an image or video model; llama.cpp takes 63
GGUF_ARRAY_ITEMS = 2**24  # items in one metadata array
TENSORS = 2**20  # tensors in one file
JSON_BYTES = 128 * MIB  # one JSON file
JSON_ITEMS = 4_000_000  # values in one JSON file, apart from a tokenizer's vocabulary and merges
JSON_DEPTH = 64  # nesting in a JSON file
TEXT_BYTES = 128 * MIB  # a vocabulary or a document
CARD_HEADER_BYTES = 1 * MIB  # a model card's front matter
CARD_ENTRIES = 8  # entries on the licence that are read from a card whose YAML is broken
CARD_ENTRY_CHARS = 4_000  # one such entry
CARD_LICENSES = 64  # licences that one card names
HUB_NAME_BYTES = 1 * MIB  # the start of a card or a config that is searched for the model's Hub name
HUB_NAMES = 32  # mentions of that name that are recorded
PICKLE_OPCODES = 1_000_000  # pickle opcodes in a row at the start of a text file
TEMPLATE_BYTES = 1 * MIB  # one chat template
TEMPLATES = 256  # chat templates in one model
TEMPLATE_REPEAT = 100_000  # a literal range or repetition in a template
TEMPLATE_STEPS = (
    2_000_000  # loop turns, calls and runs of 16 characters in the search of one template for triggers
)
TEMPLATE_RENDERS = 4_000  # times that one template is rendered in that search
TEMPLATE_PROBES = (
    100  # strings that a template looks for and that are tried singly; the rest are tried together
)
TOKENS_AT_ONCE = 300_000  # tokens in memory while merges are checked; a larger vocabulary takes more passes
ZERO_TAIL_BYTES = 1 * MIB  # zeros at the end of a weight file that mark a stopped download

## Evidence
CHECKSUM_FILE_BYTES = 64 * MIB  # a file named as a checksum list
DIGEST_NOTE_BYTES = 1 * MIB  # any other text file that is searched for a digest
EVIDENCE_FILES = 20_000  # checksum and signature files tried for one model
SIGNATURE_BYTES = 32 * MIB  # one signature file
SIGNATURES = 64  # signature files verified for one model
CERTIFICATE_CHAIN = 10  # certificates in one signature
KEY_FILE_BYTES = 4 * MIB  # a key, a certificate or a Sigstore trusted root
TRUST_BYTES = 64 * MIB  # the trust store, or one trust update

## The workstation
HUB_TRIES = 4  # requests to the Hub in a row that may fail and bring nothing
HUB_WAIT_SECONDS = 330  # the longest wait for the Hub's rate limit, whose window is five minutes
LIST_BYTES = 1 * MIB  # a list of models
LOCK_BYTES = 64 * MIB  # a list's lock file
AGENT_MESSAGE_BYTES = 256 * KIB  # one message to or from `ssh-agent`, which is its own bound
AGENT_SECONDS = 120  # the time that `ssh-agent` has to answer, a touch or a confirmation included
CHECKPOINT_PICKLE_BYTES = 32 * MIB  # the pickle in a checkpoint, without the tensors' values
CHECKPOINT_OPCODES = 4_000_000  # opcodes in that pickle
CHECKPOINT_ENTRIES = 200_000  # tensors and other entries in one checkpoint
CHECKPOINT_NAME_CHARS = 512  # one tensor's name
CHECKPOINT_DIMENSIONS = 16  # dimensions of one tensor
CHECKPOINT_GROWTH = 8  # times that a checkpoint may grow, as tensors that share their values are each written
CHECKPOINT_FREE_BYTES = 16 * MIB  # growth that is allowed on top of that

## Comparing models
DIFF_ITEMS = 2_000  # differences that are listed for one part of a model; the rest are counted
DIFF_TOKENS = 50  # tokens or merges that are named for one table; the rest are counted
DIFF_ROWS = 100  # changed rows that are named for one tensor; the rest are counted
DIFF_TAGS = 4_000  # tags in the changed part of a template, above which that part is shown whole

## Sticks
STICK_KEYS = 64  # key files that are tried on one encrypted stick
STICK_KEY_BYTES = 8 * MIB  # one of them, which is also cryptsetup's limit
UNLOCK_SECONDS = 120  # the time that `unlock` waits for the daemon to ask for the stick

## Registries
REGISTRY_SECONDS = 30  # a registry's time to answer, or to take more of an upload
REGISTRY_MANIFESTS = 10_000  # manifests in one repository that are read before a blob is deleted

## The box
POLICY_BYTES = 1 * MIB  # the policy file
MODEL_NAME_CHARS = 80  # each of a name's namespace, model and variant
FINDINGS_PER_CODE = 50  # findings of one code that are listed for one model; the rest are counted
MESSAGE_CHARS = 2_000  # one finding's message or next step
QUARANTINE_BYTES = 500 * 1000**3  # the quarantine, unless the policy sets `max_quarantine_size`
CRASHES_PER_DELIVERY = 2  # times that one delivery may kill the daemon before it is put aside
PARSER_MEMORY_BYTES = 2 * GIB  # a confined parser's memory
PARSER_SECONDS = 300  # a confined parser's time, before the allowance for the model's size
SLOWEST_DISK_BYTES = 5 * MIB  # bytes for which a confined parser gets one second more
FINDER_MEMORY_BYTES = 4 * GIB  # the confined search of a delivery for models
FOUND_BYTES = 256 * MIB  # that search's answer, about 400 bytes for each file of each model
REPORT_BYTES = 64 * MIB  # a confined child's answer
CHILD_STDERR_BYTES = 16 * KIB  # the end of a confined child's error output that is kept
ANSWER_CHARS = 4_000  # a model's answer that is recorded in a trial
API_KEY_BYTES = 64 * KIB  # the file that holds a runtime's API key
RUNTIME_REPLY_BYTES = 64 * MIB  # one reply from a runtime
RUNTIME_SECONDS = 8  # a runtime's time to answer, or to take more of an upload, before the allowance for size
STALLED_SECONDS = 10  # the wait for memory that another trial holds, once that shows no sign of life
JOURNAL_HEADS = 100_000  # the latest ledger heads in the journal that `verify` compares
HOOK_SECONDS = 30  # the `on_verdict` command's time
