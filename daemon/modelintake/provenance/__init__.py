"""Matching a staged model's files against checksums and signed lists."""
