"""Saving to safetensors, and loading those and PyTorch's files. See docs/files.md."""

from lazulite.files.saving import FormatError, load, load_metadata, save

__all__ = ["FormatError", "load", "load_metadata", "save"]
