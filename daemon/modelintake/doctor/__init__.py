"""The checks behind `modelintake doctor`. They change nothing, and each fault comes with its fix."""
