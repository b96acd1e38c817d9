"""Pretrained text encoders: `lz.models.text_encoder(name_or_folder)`."""

from __future__ import annotations

from numbers import Integral

from lazulite.files.saving import FilePath
from lazulite.models.encoders.bert import Bert, Roberta, XLMRoberta
from lazulite.models.encoders.distilbert import DistilBert
from lazulite.models.encoders.model import TextEncoder as TextEncoder
from lazulite.models.hub import Repository
from lazulite.models.text.published import Quantization, load

DEFAULT = "sentence-transformers/all-MiniLM-L6-v2"
FAMILIES = {"bert": Bert, "distilbert": DistilBert, "roberta": Roberta, "xlm-roberta": XLMRoberta}

_FILES = ("its other .json and .txt files with their subfolders",)


def text_encoder(
    name_or_folder: FilePath = DEFAULT,
    *,
    num_classes: int | None = None,
    quantize: Quantization = None,
) -> TextEncoder:
    """A BERT, DistilBERT or RoBERTa model, from the Hugging Face hub or a folder, in eval mode.

    Try `lz.models.text_encoder().embed(["A cat sat.", "A kitten rested."])`. With `num_classes`,
    it gets a new head to train, and calling it gives that head's logits. With `quantize`, which is
    "int8" or "int4", each weight but the head's goes through `lz.quantize` as it is read.
    """
    if num_classes is not None and (not isinstance(num_classes, Integral) or num_classes < 1):
        raise ValueError(f"num_classes is a whole number from 1 up, not {num_classes!r}.")
    return load(Repository(name_or_folder, _FILES), FAMILIES, quantize, num_classes=num_classes)
