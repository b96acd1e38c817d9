"""`lazulite serve`: a model behind HTTP."""

import argparse
import ipaddress
import os
import socket
import sys
from pathlib import Path
from typing import Any

from lazulite.cli import chat
from lazulite.cli.arguments import at_least, refuse
from lazulite.core.extras import require
from lazulite.models import encoders, language, load_predictor
from lazulite.models.hub import Repository

SUMMARY = "Serve a model over HTTP: OpenAI's API for text models, and /predict for trained ones."
EXAMPLES = """
  lazulite serve HuggingFaceTB/SmolLM2-135M-Instruct
  lazulite serve sentence-transformers/all-MiniLM-L6-v2 --port 8001
  LAZULITE_API_KEY=secret lazulite serve penguins.safetensors --host 0.0.0.0
"""

_KEY = "LAZULITE_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a text model's name or folder, or a trained model's file")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen on (default: loopback)")
    add("--port", type=_port, default=8000, metavar="N", help="0 takes a free one (default: 8000)")
    add("--api-key", metavar="KEY", help=f"that clients must send (default: ${_KEY})")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="another name that clients reach this server by; may be repeated",
    )
    chat.add_model_options(parser)
    add = parser.add_argument_group("limits").add_argument
    count: dict[str, Any] = {"type": at_least(1), "metavar": "N"}
    add("--max-requests", **count, help="running or waiting (default: 64)")
    add("--max-batch", **count, help="replies that are decoded together (default: 8)")
    add("--max-context", **count, help="tokens in a prompt and its reply (default: 4096)")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("must be from 0 to 65535")
    return int(text)


def run(args: argparse.Namespace) -> None:
    key = os.environ.get(_KEY) or None if args.api_key is None else args.api_key
    if key is not None and not (key and all("!" <= character <= "~" for character in key)):
        raise ValueError("an API key is one or more ASCII letters, digits or signs, with no space.")
    if key is None and not _is_loopback(args.host):
        raise ValueError(
            f"other machines could reach {args.host!r}, so it needs an API key:"
            f" set {_KEY}, or pass --api-key."
        )
    uvicorn, _ = require("uvicorn", "serve"), require("starlette", "serve")
    from lazulite.serve import Limits, application

    given = {name: getattr(args, f"max_{name}") for name in ("requests", "batch", "context")}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
    # Before the model is loaded, so that a port in use is reported at once.
    with socket.create_server((args.host, args.port), family=family) as listener:
        name = Path(args.model).resolve().name if os.path.exists(args.model) else args.model
        hosts = [*args.allow_host, *([args.host, socket.gethostname()] if key else [])]
        app = application(_model(args), name, api_key=key, hosts=hosts, limits=limits)
        address = f"[{args.host}]" if ":" in args.host else args.host
        url = f"http://{address}:{listener.getsockname()[1]}"
        print(f"Serving {name} at {url}. Ctrl-C stops it.", file=sys.stderr, flush=True)
        options = {"log_level": "warning", "ws": "none", "timeout_graceful_shutdown": 5}
        uvicorn.Server(uvicorn.Config(app, lifespan="on", **options)).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _model(args: argparse.Namespace) -> Any:
    path = Path(args.model)
    if (
        path.is_file()
        or path.suffix == ".safetensors"
        or (path.is_dir() and not (path / "config.json").exists())
    ):
        refuse(args, "a table or photo model", *chat.MODEL_OPTIONS)
        return load_predictor(path)
    family = str(Repository(args.model).settings("config.json").get("model_type"))
    if family not in (families := [*language.FAMILIES, *encoders.FAMILIES]):
        raise ValueError(f"{args.model} is a {family} model, and not one of {', '.join(families)}.")
    load = encoders.text_encoder if family in encoders.FAMILIES else language.language_model
    return chat.loaded(load, args)
