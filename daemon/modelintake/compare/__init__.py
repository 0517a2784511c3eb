"""Comparing models: their weights, templates, tokenizers, settings and files."""
