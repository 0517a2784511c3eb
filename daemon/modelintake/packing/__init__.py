"""The workstation's side: keys, and signed packages. Nothing here needs Linux."""
