"""The compiler's choices, as pure functions from plain numbers and a `Machine` to plain data."""
