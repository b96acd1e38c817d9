"""`lazulite run`: a PyTorch script, unedited."""

import argparse
import os
import runpy
import sys
from types import TracebackType

SUMMARY = "Run a PyTorch script or module, with lazulite in the place of torch and torchvision."
EXAMPLES = """
  lazulite run train.py --epochs 3
  lazulite run -m package.train --epochs 3
"""

_LIBRARY = os.path.dirname(os.path.dirname(__file__))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("-m", dest="module", action="store_true", help="run a module by its name")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script, and its arguments")


def run(args: argparse.Namespace) -> None:
    from lazulite import compat

    if not args.program:
        raise ValueError("name a script, or a module after -m.")
    target = args.program[0]
    if not args.module:
        os.stat(target)
    sys.argv = list(args.program)
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if args.module else os.path.dirname(os.path.realpath(target))
    compat.install()
    try:
        if args.module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(target), run_name="__main__")
    except Exception as error:  # the program's own, which the command must not cut to one line
        traceback = _from_the_program(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(1)


def _from_the_program(traceback: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that started the program."""
    while traceback and traceback.tb_frame.f_code.co_filename.startswith((_LIBRARY, "<frozen")):
        traceback = traceback.tb_next
    return traceback
