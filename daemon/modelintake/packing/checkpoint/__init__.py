"""PyTorch checkpoints, read with no torch and no unpickler. Only a confined child of `pack` runs this."""
