"""Pretrained language models: `lz.models.language_model(name_or_folder)`."""

from __future__ import annotations

from lazulite.files.saving import FilePath
from lazulite.models.hub import Repository
from lazulite.models.language.gpt2 import GPT2
from lazulite.models.language.llama import VARIANTS, Llama
from lazulite.models.language.model import ContextError as ContextError
from lazulite.models.language.model import LanguageModel as LanguageModel
from lazulite.models.language.sampling import Sampler as Sampler
from lazulite.models.text.published import Quantization, load

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILIES = {"gpt2": GPT2, **dict.fromkeys(VARIANTS, Llama)}

_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")


def language_model(
    name_or_folder: FilePath = DEFAULT, *, quantize: Quantization = None
) -> LanguageModel:
    """A GPT-2, Llama, Mistral or Qwen model, from the Hugging Face hub or a folder, in eval mode.

    Try `lz.models.language_model().chat("Why is the sky blue?")`. With `quantize`, which is
    "int8" or "int4", each weight goes through `lz.quantize` as it is read.
    """
    return load(Repository(name_or_folder, _FILES), FAMILIES, quantize)
