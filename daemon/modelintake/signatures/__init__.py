"""Verifying one signature file: OMS by key, certificate or keyless, or OpenPGP, SSH or minisign."""
