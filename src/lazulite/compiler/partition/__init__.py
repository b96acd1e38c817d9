"""From loop nests to stages of parallel tasks, and the memory that they use."""
