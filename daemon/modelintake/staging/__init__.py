"""Copying, hashing and unpacking a candidate into private staging."""
