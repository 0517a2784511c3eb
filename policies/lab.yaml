# The lab policy: any well-formed model goes in if it matches a checksum that came with it.
# Keys that are left out have their defaults: `modelintake policy check` prints every value in force.
version: 1

# A checksum proves that the copy is intact. It does not prove who made the model: whoever can change
# the model on a stick can change its checksum too. Code is refused here as under every policy.
require: checksum

# Worth adding where sticks come from outside and only staff can reach the drop folder:
# usb: {require: pinned}

runtimes:
  - {kind: llama-server}
  - {kind: hub-cache}
  # - {kind: ollama, url: "http://127.0.0.1:11434"}
