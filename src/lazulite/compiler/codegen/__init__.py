"""From loop nests to kernels, and from kernels to LLVM IR."""
