"""Reverse-mode differentiation: the VJP of one call, and the backward pass."""
