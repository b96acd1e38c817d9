"""`lz.capture`: running a function's Python once, and its recorded work from then on."""
