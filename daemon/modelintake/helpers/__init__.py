"""The programs that run as root. They import little."""
