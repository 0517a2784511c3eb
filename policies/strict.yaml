# The strict policy: only signed models that have run in the sandbox, and no exceptions at the keyboard.
# Keys that are left out have their defaults: `modelintake policy check` prints every value in force.
version: 1

# A key that you added with `modelintake trust add` must have signed every file that a loader reads.
require: signed

# `modelintake approve` is off. The way in for a held model is a package that is signed again.
approvals: false

# A model that could not be tried is held. This needs the loaders: see `modelintake doctor`.
trial: {mode: required}

# Worth adding: confine each signer to its own names, and mount only the sticks that you issued.
# signers:
#   it-team: {names: ["acme/*"], trust_updates: true}
# usb: {serials: ["4C530001230915112345"]}

runtimes:
  - {kind: llama-server}
  - {kind: hub-cache}
  # - {kind: ollama, url: "http://127.0.0.1:11434"}
