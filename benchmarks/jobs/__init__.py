"""Whole programs, each written once for lazulite and PyTorch.

A job is a function that takes a NumPy generator, and yields once after each step. It draws its
sizes, data and weights from that generator, so both frameworks do the same work.
"""
