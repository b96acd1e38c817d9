"""`lazulite chat`: a conversation with a language model."""

import argparse
import io
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import lazulite as lz
from lazulite.cli.arguments import at_least, utf8
from lazulite.models import language

SUMMARY = "Chat with a language model: each line that you type is a message."
EXAMPLES = """
  lazulite chat
  lazulite chat "Why is the sky blue?" --temperature 0.7
  lazulite chat --model my/folder --system "Answer in French."
"""

MODEL_OPTIONS = ("adapter", "quantize")

_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # which could steer the terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("message", nargs="?", type=utf8, metavar="MESSAGE", help="answer just this, and exit")
    add(
        "--model",
        default=language.DEFAULT,
        metavar="NAME",
        help="a model on the Hugging Face hub, or a folder (default: %(default)s)",
    )
    add_model_options(parser)
    add("--system", type=utf8, metavar="TEXT", help="instructions that come before the messages")
    add("--max-new-tokens", type=at_least(1), default=1024, metavar="N", help="(default: 1024)")
    add = parser.add_argument_group("sampling (default: the model's own settings)").add_argument
    add("--temperature", type=float, metavar="T", help="0 always takes the likeliest token")
    add("--top-k", type=at_least(0), metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the fewest with this probability")
    add("--min-p", type=float, metavar="P", help="leave out tokens under P times the likeliest")
    add("--repetition-penalty", type=float, metavar="R", help="above 1 discourages repeating")
    add("--seed", type=at_least(0), metavar="N", help="to get the same replies again")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quantize", choices=["int8", "int4"], help="keep weights in fewer bits")
    parser.add_argument(
        "--adapter", metavar="NAME", help="LoRA adapters, in a folder or on the hub"
    )


def loaded(load: Callable[..., Any], args: argparse.Namespace) -> Any:
    """A text model, with the options of `add_model_options` applied."""
    model = load(args.model, quantize=args.quantize)
    # They stay apart, since merging would turn small weights into float32 ones.
    return lz.lora.load(model, args.adapter) if args.adapter else model


def run(args: argparse.Namespace) -> None:
    sampling = {name: getattr(args, name) for name in _SAMPLING}
    language.Sampler().changed(**sampling)  # refuse bad settings before any download
    model = loaded(language.language_model, args)
    _ = model.tokenizer.template  # and a model that cannot chat, before anything is typed
    if args.seed is not None:
        lz.manual_seed(args.seed)

    system = [] if args.system is None else [{"role": "system", "content": args.system}]
    history: list[dict[str, str]] = []
    options = {"stream": True, "cache": model.new_cache(), **sampling}
    for line in _lines() if args.message is None else [args.message]:
        history.append({"role": "user", "content": line})
        while True:
            try:
                pieces = model.chat(system + history, args.max_new_tokens, **options)
                break
            except language.ContextError:
                if len(history) == 1:
                    raise
                del history[:2]
                print("(The context is full: forgetting the oldest exchange.)", file=sys.stderr)
        history.append({"role": "assistant", "content": _shown(pieces)})


def _lines() -> Iterator[str]:
    """The lines that are not blank, until the input ends."""
    typed = sys.stdin.isatty()
    if typed:
        print("Type a message. Ctrl-C ends the chat.", file=sys.stderr)
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="replace")
    while True:
        try:
            line = input("> " if typed else "")
        except EOFError:
            return
        if line.strip():
            yield line


def _shown(pieces: Iterator[str]) -> str:
    """Print a reply as it comes, and return it whole."""
    reply = ""
    for piece in pieces:
        print(_CONTROLS.sub("", piece), end="", flush=True)
        reply += piece
    print(flush=True)
    return reply
