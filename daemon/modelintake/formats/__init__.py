"""What a valid model is. `inspect` applies every rule; docs/formats.md describes them."""
