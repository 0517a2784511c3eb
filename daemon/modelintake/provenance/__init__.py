"""Who vouches for a model: checksums, signatures and the trust store."""
