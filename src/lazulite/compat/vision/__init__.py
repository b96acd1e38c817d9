"""The parts of `torchvision` that the library itself has no use for."""
