"""The emitter: loop kernels as LLVM IR."""
