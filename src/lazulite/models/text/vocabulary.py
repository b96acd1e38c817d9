"""Putting a tokenizer together from a model's files, by the rules that transformers follows.

tokenizer.json is not the last word. transformers keeps its vocabulary, but takes the special tokens
from other files, and the splitting rules from the tokenizer's class and that class's settings.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lazulite.core.extras import require
from lazulite.files.saving import FormatError
from lazulite.models.hub import Repository
from lazulite.models.text.config import Config

FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja",
)  # fmt: skip

_CLASS_OF_MODEL = {"gpt2": "GPT2", "qwen2": "Qwen2", "qwen3": "Qwen2", "roberta": "Roberta"}
_CLASS_OF_MODEL |= {"bert": "Bert", "distilbert": "Bert", "xlm-roberta": "XLMRoberta"}

_END = "<|endoftext|>"
_SENTENCEPIECE = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _SENTENCEPIECE | {"cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
_DEFAULT_TOKENS = {
    "Bert": {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")},
    "GPT2": dict.fromkeys(("bos", "eos", "unk"), _END),
    "Llama": _SENTENCEPIECE,
    "Qwen2": dict.fromkeys(("eos", "pad", "unk"), _END),
    "Roberta": _ROBERTA,
    "XLMRoberta": _ROBERTA,
}
# The files that a class is built from when there is no tokenizer.json.
_BYTE_PAIRS = ("vocab.json", "merges.txt")
_OLDER_FILES = {"Bert": ("vocab.txt",), "GPT2": _BYTE_PAIRS, "Roberta": _BYTE_PAIRS}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Vocabulary:
    """A tokenizer's files. They are downloaded at once, but `build` does the slow parsing."""

    def __init__(self, repository: Repository, config: Config) -> None:
        self._repository = repository
        self.settings = repository.settings("tokenizer_config.json", required=False)
        self._later_ids = {}
        if "added_tokens_decoder" not in self.settings:  # which replaced these two files
            self.settings |= repository.settings("special_tokens_map.json", required=False)
            self._later_ids = repository.settings("added_tokens.json", required=False)
        else:
            repository.find("special_tokens_map.json")  # only so that `save` copies it
        self._class = _class_of(self.settings, config.values)
        self._whole = repository.find("tokenizer.json")
        older = () if self._whole else _OLDER_FILES.get(self._class, ())
        self._parts = [repository.find(name) for name in older]

    @property
    def exists(self) -> bool:
        return bool(self._whole or (self._parts and all(self._parts)))

    def named_tokens(self) -> dict[str, str]:
        """The special tokens by their roles, such as "eos_token"."""
        named = self._named().items()
        return {role: token["content"] for role, entry in named if (token := _described(entry))}

    def _named(self) -> dict[str, Any]:
        defaults = _DEFAULT_TOKENS.get(self._class, {})
        named = {f"{role}_token": token for role, token in defaults.items()}
        named |= {key: token for key, token in self.settings.items() if key.endswith("_token")}
        extra = self.settings.get("extra_special_tokens")
        return named | extra if isinstance(extra, dict) else named

    def build(self) -> Any:
        """A `tokenizers.Tokenizer` that neither pads nor truncates."""
        library = require("tokenizers", "pretrained")
        if not self.exists:
            advice = " Without it, pass a list of token ids."
            self._whole = self._repository.file("tokenizer.json", advice)
        try:
            if self._whole:
                codec = library.Tokenizer.from_file(str(self._whole))
            else:
                codec = self._from_older_files(library)
            self._follow_class(library, codec)
            self._add_tokens(library, codec)
        except Exception as error:  # the library raises nothing narrower
            name = self._repository.name
            raise FormatError(f"cannot read the tokenizer of {name}: {error}.") from None
        codec.no_truncation()
        codec.no_padding()
        return codec

    def _from_older_files(self, library: Any) -> Any:
        paths, named = list(map(str, self._parts)), self.named_tokens()
        if self._class == "Bert":
            model = library.models.WordPiece.from_file(*paths, unk_token=named["unk_token"])
            codec = library.Tokenizer(model)
            codec.decoder = library.decoders.WordPiece()
        else:
            codec = library.Tokenizer(library.models.BPE.from_file(*paths))
            codec.pre_tokenizer = library.pre_tokenizers.ByteLevel()
            codec.decoder = library.decoders.ByteLevel()
        if self._class != "GPT2":
            ends = [(named[r], codec.token_to_id(named[r])) for r in ("sep_token", "cls_token")]
            codec.post_processor = getattr(library.processors, f"{self._class}Processing")(*ends)
        elif self.settings.get("add_bos_token"):
            start = named["bos_token"], codec.token_to_id(named["bos_token"])
            codec.post_processor = library.processors.TemplateProcessing(
                single=f"{start[0]} $A", special_tokens=[start]
            )
        return codec

    def _follow_class(self, library: Any, codec: Any) -> None:
        setting, splitters, decoders = self.settings.get, library.pre_tokenizers, library.decoders
        if self._class == "Bert":
            codec.pre_tokenizer = splitters.BertPreTokenizer()
            codec.normalizer = library.normalizers.BertNormalizer(
                handle_chinese_chars=setting("tokenize_chinese_chars", True),
                strip_accents=setting("strip_accents"),
                lowercase=setting("do_lower_case", True),
            )
        elif isinstance(codec.pre_tokenizer, splitters.ByteLevel) and self._class != "Llama":
            if self._class in ("GPT2", "Roberta"):
                codec.pre_tokenizer.add_prefix_space = bool(setting("add_prefix_space"))
        elif self._class == "Llama" and not isinstance(codec.decoder, decoders.ByteLevel):
            # Llama 2's own file puts a space after every special token, as `legacy` still does.
            spaced = setting("add_prefix_space") is not False
            scheme = ("always" if setting("legacy") else "first") if spaced else "never"
            codec.normalizer = None
            codec.pre_tokenizer = splitters.Metaspace(prepend_scheme=scheme, split=False)
            codec.model.byte_fallback = codec.model.fuse_unk = True
            steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
            codec.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(spaced))])

    def _add_tokens(self, library: Any, codec: Any) -> None:
        """Numbered tokens come first and in order, because a new token takes the next free id."""
        special = {token["content"]: token | {"special": True} for token in self._special()}
        numbered = {i: special.get(text, {"content": text}) for text, i in self._later_ids.items()}
        known = {token.content for token in codec.get_added_tokens_decoder().values()}
        numbered = {i: token for i, token in numbered.items() if token["content"] not in known}
        numbered |= {int(i): x for i, x in self.settings.get("added_tokens_decoder", {}).items()}
        tokens = [numbered[i] for i in sorted(numbered)]
        known |= {token["content"] for token in tokens}
        tokens += [token for text, token in special.items() if text not in known]
        flags = [{flag: token[flag] for flag in _FLAGS if flag in token} for token in tokens]
        pairs = zip(tokens, flags, strict=True)
        codec.add_tokens([library.AddedToken(token["content"], **own) for token, own in pairs])

    def _special(self) -> Iterator[dict[str, Any]]:
        extra = self.settings.get("extra_special_tokens")
        listed = extra or self.settings.get("additional_special_tokens")
        entries = [*self._named().values(), *(listed if isinstance(listed, list) else [])]
        return filter(None, map(_described, entries))


def _described(entry: Any) -> dict[str, Any] | None:
    """A token is written as its text, or as an object with its text and flags."""
    token = {"content": entry} if isinstance(entry, str) else entry
    valid = isinstance(token, dict) and isinstance(token.get("content"), str)
    return token if valid and token["content"] else None


def _class_of(settings: dict[str, Any], config: dict[str, Any]) -> str:
    """The name of the tokenizer's class, without "Tokenizer", or "" to take its file as it is."""
    model = config["model_type"]
    declared = settings.get("tokenizer_class") or config.get("tokenizer_class")
    if model in ("mistral", "qwen2") or not isinstance(declared, str):  # these ignore the name
        return _CLASS_OF_MODEL.get(model, "")
    name = declared.removesuffix("Fast").removesuffix("Tokenizer")
    return {"DistilBert": "Bert", "CodeLlama": "Llama"}.get(name, name)
