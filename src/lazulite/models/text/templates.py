"""Chat templates: Jinja programs that come with a model, and so run in a sandbox."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any, NoReturn

from lazulite.core.extras import require


def compile_template(source: str, variables: dict[str, Any]) -> Any:
    """A template with the tags, filters and functions that transformers offers."""
    extensions = require("jinja2.ext", "pretrained")

    class Generation(extensions.Extension):  # type: ignore[name-defined]
        """`{% generation %}` marks what the assistant wrote. It adds nothing to the text."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = require("jinja2.sandbox", "pretrained").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, extensions.loopcontrols]
    )
    environment.filters["tojson"] = _as_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _now, **variables}
    return environment.from_string(source)


def _as_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
