"""Serving `torch` and `torchvision` from lazulite, so that PyTorch programs run unedited."""

from lazulite.compat.importing import install as install

__all__ = ["install"]
