"""From text and conversations to token ids, and back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from lazulite.models.hub import Repository
from lazulite.models.text.config import Config
from lazulite.models.text.templates import compile_template
from lazulite.models.text.vocabulary import Vocabulary

Message = Mapping[str, str]

IGNORED = -100  # the label that `F.cross_entropy` leaves out


class Tokenizer:
    """A model's tokenizer and chat template. A model that lacks them still works on ids."""

    def __init__(self, repository: Repository, config: Config) -> None:
        self._name = repository.name
        self.vocabulary = Vocabulary(repository, config)
        self._template_file = repository.find("chat_template.jinja")

    def __getstate__(self) -> dict[str, Any]:
        """A compiled template can be neither copied nor pickled, so a copy compiles its own."""
        return {name: value for name, value in vars(self).items() if name != "template"}

    @cached_property
    def _codec(self) -> Any:
        return self.vocabulary.build()

    @cached_property
    def longest_token(self) -> int:
        """The most characters that one token can stand for."""
        return max(map(len, self._codec.get_vocab()))

    @cached_property
    def special_tokens(self) -> dict[int, str]:
        """The control tokens, such as `<|im_end|>`, by their ids."""
        added = self._codec.get_added_tokens_decoder()
        return {number: token.content for number, token in added.items() if token.special}

    @cached_property
    def end_token(self) -> int | None:
        """The id of the end token, if the tokenizer's own files name one."""
        if not (self.vocabulary.exists and self.vocabulary.settings.get("eos_token")):
            return None
        return self._codec.token_to_id(self.vocabulary.named_tokens().get("eos_token", ""))

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text, with any that the model expects around it, such as a start token."""
        return self._encoding(text, add_special_tokens).ids

    def _encoding(self, text: str, add_special_tokens: bool) -> Any:
        text.encode()  # names a lone surrogate, which the tokenizer would call a wrong type
        return self._codec.encode(text, add_special_tokens=add_special_tokens)

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = True) -> str:
        return self._codec.decode(list(ids), skip_special_tokens=skip_special_tokens)

    @cached_property
    def template(self) -> Any:
        """The chat template."""
        source = self.vocabulary.settings.get("chat_template")
        if self._template_file:
            source = self._template_file.read_text(encoding="utf-8")
        elif isinstance(source, list):
            named = (x for x in source if isinstance(x, dict) and x.get("name") == "default")
            source = next(named, {}).get("template")
        elif isinstance(source, dict):
            source = source.get("default")
        if not isinstance(source, str):
            raise ValueError(
                f"{self._name} has no chat template, so it can only continue a text."
                "\n  fix: use generate(), or a model that was tuned to chat."
            )
        try:
            return compile_template(source, self.vocabulary.named_tokens())
        except ModuleNotFoundError:
            raise
        except Exception as error:
            raise self._template_error(error) from None

    def conversation(self, messages: Sequence[Message], /, **variables: Any) -> str:
        """The prompt for the assistant's next message. The template can read the `variables`."""
        return self._rendered(
            self._defused(messages), **{"add_generation_prompt": True} | variables
        )

    def labelled(self, messages: Sequence[Message]) -> tuple[list[int], list[int]]:
        """A whole conversation's ids, and labels that teach a model the assistant's part of it.

        Each label is the id after the one in its place, or -100 if the assistant did not write
        that. The token that ends an assistant's message counts as written by it.
        """
        plain = self._defused(messages)
        text = self._rendered(plain)
        encoding = self._encoding(text, add_special_tokens=False)
        ids, offsets, taught = encoding.ids, encoding.offsets, set()
        for index, message in enumerate(plain):
            if message["role"] != "assistant":
                continue
            # The message lies where the text differs from one that has a marker in its place.
            marked = self._rendered([*plain[:index], message | _MARKED, *plain[index + 1 :]])
            start = shared_length(text, marked)
            end = len(text) - shared_length(text[start:][::-1], marked[start:][::-1])
            for place, (first, last) in enumerate(offsets):
                if last > start:
                    taught.add(place)
                    if first >= end and text[first:last].strip():
                        break
        labels = [token if place in taught else IGNORED for place, token in enumerate(ids)]
        return ids[:-1], labels[1:]

    def _rendered(self, messages: list[dict[str, str]], /, **variables: Any) -> str:
        template = self.template
        defaults = {"add_generation_prompt": False, "tools": None, "documents": None}
        try:
            return template.render(defaults | variables, messages=messages)
        except Exception as error:  # a template can raise whatever Python can
            raise self._template_error(error) from None

    def _template_error(self, error: Exception) -> ValueError:
        return ValueError(f"the chat template of {self._name} failed: {error}")

    def _defused(self, messages: Sequence[Message]) -> list[dict[str, str]]:
        """The messages with their control tokens broken, so that none can pose as another."""
        if not isinstance(messages, Sequence) or not messages or not all(map(_valid, messages)):
            raise ValueError(
                'chat: expected a text, or a list of {"role": ..., "content": ...} with texts as'
                f" values, not {messages!r:.80}."
            )

        def defused(text: str) -> str:
            for token in self.special_tokens.values():
                text = text.replace(token, f"{token[0]}\N{ZERO WIDTH SPACE}{token[1:]}")
            return text

        return [{key: defused(text) for key, text in message.items()} for message in messages]


_MARKED = {"content": "\U0010fffd"}  # a character for private use


def shared_length(a: Sequence[Any], b: Sequence[Any]) -> int:
    """The length of the start that two sequences have in common."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((index for index, (x, y) in pairs if x != y), min(len(a), len(b)))


def _valid(message: Any) -> bool:
    return (
        isinstance(message, Mapping)
        and {"role", "content"} <= message.keys()
        and all(isinstance(value, str) for value in message.values())
    )
