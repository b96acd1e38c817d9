"""Pretrained language models: `lz.models.language_model(name_or_folder)`."""

from __future__ import annotations

from lazulite.core.ir import dtypes
from lazulite.files.saving import FilePath
from lazulite.models.hub import Repository
from lazulite.models.language.config import Config
from lazulite.models.language.gpt2 import GPT2
from lazulite.models.language.llama import Llama
from lazulite.models.language.model import ContextError as ContextError
from lazulite.models.language.model import LanguageModel
from lazulite.models.language.sampling import Sampler
from lazulite.models.language.text import Tokenizer
from lazulite.ops.creation import tensor

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILIES = {"gpt2": GPT2, "llama": Llama}

_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")


def language_model(name_or_folder: FilePath = DEFAULT) -> LanguageModel:
    """A model of the GPT-2 or Llama family, from the Hugging Face hub or a folder, in eval mode.

    Try `lz.models.language_model().chat("Why is the sky blue?")`.
    """
    repository = Repository(name_or_folder, _FILES)
    config = Config(repository.settings("config.json"), f"config.json of {repository.name}")
    config.one_of("quantization_config", None)
    model = FAMILIES[config.one_of("model_type", *FAMILIES, default=None)](config)

    advice = repository.settings("generation_config.json", required=False)
    generation = Config(config.values | advice, f"the generation settings of {repository.name}")
    model.start_tokens = generation.tokens("bos_token_id")
    model.end_tokens = generation.tokens("eos_token_id")
    model.sampler = Sampler.published(advice)
    model.tokenizer = Tokenizer(repository)

    # One array at a time, and the parameters then share these tensors' memory: no second copy.
    weights = {
        name: tensor(array, dtypes.float32)
        for published, array in repository.weights()
        if (name := model.own_name(published))
    }
    # A file may have a tied parameter under just one of its names.
    paths = model.state_dict(keep_vars=True)
    found = {id(paths[name]): weight for name, weight in weights.items() if name in paths}
    tied = {name: found[id(param)] for name, param in paths.items() if id(param) in found}
    try:
        model.load_state_dict(tied | weights)
    except RuntimeError as error:
        problems = "\n".join(str(error).splitlines()[1:6])
        raise ValueError(
            f"the weights of {repository.name} do not fit its config.json. First:\n{problems}"
        ) from None
    return model.eval()
