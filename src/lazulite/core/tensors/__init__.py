"""Tensors: mutable handles on recorded values, with views and history."""
