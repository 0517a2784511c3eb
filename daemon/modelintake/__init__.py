"""The front door for AI models on an air-gapped Linux box."""

__version__ = "0.2.0"
