# The default policy: a model goes in unasked only if this box already trusts whoever vouches for it.
# Every key but `version` is optional, and the values shown are the defaults.
# After an edit: `modelintake policy check`, then `systemctl reload modelintake`.
#
# No setting here admits code. Pickles, programs and remote-code repositories are always refused.
version: 1

# The evidence that a model needs. With less, it is held until somebody approves it.
#   signed    a key that you added with `modelintake trust add` signed every file that a loader reads
#   pinned    signed, or you put its hash on the box beforehand with `modelintake trust pin`
#   checksum  it matches a checksum that came with it: the copy is intact, and that is all this proves
#   none      any well-formed model
require: pinned

# Whether `modelintake approve` may let a held model in. With a number, so many different people must.
approvals: true

# What a newer package from a model's own signer does.
#   replace  it takes the model's place, and the result names a changed licence, template or system prompt
#   review   it is held until it is approved
upgrades: replace

formats: [safetensors, gguf]

# Ordinary downloads carry a pickle or a training script beside the safetensors.
#   set-aside  those files go to the quarantine unopened, and the model goes on without them
#   refuse     one such file refuses the whole model
other_files: set-aside

# Sizes take kB, MB, GB, TB or KiB, MiB, GiB, TiB.
max_model_size: 2 TB
min_free_space: 2 GB          # an intake stops before it leaves the disk with less
max_quarantine_size: 500 GB   # when full, it takes no more until `modelintake purge`; it deletes nothing

# From the model card, the config or the GGUF metadata. An empty `allow` allows all, and `*` is a wildcard.
licenses: {allow: [], deny: []}        # such as {allow: [apache-2.0, mit], deny: ["cc-by-nc*"]}
architectures: {allow: [], deny: []}   # such as {allow: [llama, "qwen*"]}

# The SHA-256 of chat templates that were refused or held, and that you have read and accept.
allowed_templates: []

# What each signer may do. A signer that is not listed may sign any name, and no trust update or policy.
signers: {}
#  it-team: {names: ["acme/*"], trust_updates: true, policy_updates: true}

# With `serials`, no other stick is even mounted. Takes its own `require` too.
usb: {enabled: true, serials: []}

# An entry is taken once it has not changed for `settle`. One that looks half copied gets `patience`.
# With no `folders`, the box's own drop folder is watched. Takes its own `require` too.
drop: {folders: [], settle: 5s, patience: 10m}

# Before any runtime gets a model, it is loaded and run in a sandbox.
#   auto      try it where a loader is installed, and say so where none is
#   required  hold a model that could not be tried
#   off       never try
trial:
  mode: auto
  timeout: 10m
  prompts: []
  # prompts:
  #   - {prompt: "What is the capital of France?", expect: "Paris", names: ["acme/*"]}

# Who gets an accepted model. Each entry also takes `names` and `formats` to get only some.
runtimes:
  - {kind: llama-server}   # a folder for `llama-server --models-dir`; with `url`, the server is told of changes
  - {kind: hub-cache}      # a folder for HF_HUB_CACHE, from which Transformers and vLLM load by name
  # - {kind: folder}       # plain names, for programs that take a path
  # - {kind: ollama, url: "http://127.0.0.1:11434"}
  # - {kind: llama-cpp-python}

# The OCI registries that `modelintake publish` keeps in step with the ledger. The daemon never reaches them.
registries: []
#  - url: https://registry.example
#    names: ["acme/*"]
#    forms: [modelpack, ollama, modelcar]          # without this line, the first two
#    ca: /etc/modelintake/registry-ca.pem
#    credentials: /etc/modelintake/registry-login  # USER:PASSWORD, which only root can read

# A command and its arguments, run with no shell after each verdict. It gets the result as JSON on its input.
on_verdict: []
