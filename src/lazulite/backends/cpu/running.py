"""Programs that their callers have left to the workers, so that Python can record the next step.

Such a program has passed its checks, and nothing can stop it. Whatever reads a buffer or starts
another program waits for it first, and helps.
"""

from collections.abc import Callable

# By the address of its frame: a function that waits for it, and all the memory that it uses.
held: dict[int, tuple[Callable[[], None], object]] = {}


def wait() -> None:
    """Return when every program that has been left so far is over."""
    if held:
        for key, (join, _) in held.copy().items():  # another thread may add one meanwhile
            join()
            held.pop(key, None)
