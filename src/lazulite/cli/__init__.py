"""The `lazulite` command.

A subcommand is a module with a `SUMMARY`, `add_arguments(parser)`, `run(args)` and perhaps
`EXAMPLES`. It reports a user's mistake by raising one of `MISTAKES`, which `main` prints as a line.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from lazulite import __version__
from lazulite.cli import chat, classify, demo, export, info, predict, run, serve, train
from lazulite.cli.arguments import one_line

COMMANDS = {
    "run": run,
    "train": train,
    "predict": predict,
    "export": export,
    "classify": classify,
    "chat": chat,
    "serve": serve,
    "info": info,
    "demo": demo,
}
MISTAKES = (OSError, ValueError, ModuleNotFoundError, MemoryError)


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors take one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {one_line(message)}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that `argv` names, and return the exit status."""
    parser = Parser(prog="lazulite", description="Train and run neural networks.")
    parser.add_argument("--version", action="version", version=f"lazulite {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.SUMMARY,
            description=command.SUMMARY,
            epilog=f"examples:{command.EXAMPLES}" if hasattr(command, "EXAMPLES") else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
    args = parser.parse_args(argv)
    # So that any name or reply can be written under any locale, or to a pipe on Windows.
    if args.command != "run" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")

    try:
        COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting flushes again
        return 141
    except MISTAKES as error:
        print(f"lazulite {args.command}: error: {one_line(_cause(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130  # what a shell reports for a process ended by SIGINT
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
