"""Records, finding codes, limits and errors. Nothing here does I/O."""
