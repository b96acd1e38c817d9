"""The loop-level IR: axes, affine addresses, layouts, expressions and loop nests."""
