"""Reading a delivery by descriptor, directly or through root's broker."""
