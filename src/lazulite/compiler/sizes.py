"""The two ways in which the compiler looks at the value of a size or a stride.

Code that applies a schedule computes with sizes, and compares them only where correctness depends
on the answer. Code that chooses a schedule sees only hints.
"""


def hint(size: int) -> int:
    """A size's present value, for an estimate. No result may be wrong if it later differs."""
    return int(size)


def require(condition: bool) -> None:
    """State a condition on sizes that the schedule being applied relies on."""
    if not condition:
        raise AssertionError("the compiler chose a schedule that does not fit these sizes")
