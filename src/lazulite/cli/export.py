"""`lazulite export`: a trained model as an ONNX file that can be used without lazulite."""

import argparse
import json
from pathlib import Path

import lazulite as lz
from lazulite import nn
from lazulite.cli.arguments import check_destination, utf8
from lazulite.data import ngrams
from lazulite.models import Predictor, load_predictor
from lazulite.models.processing import Quantity, TableInputs

SUMMARY = "Write a trained model as ONNX, with its classes and its preprocessing."
EXAMPLES = """
  lazulite export penguins.safetensors --out penguins.onnx
"""

_TABLE = f"""\
The first input is float32, (rows, features). Its columns are named in `features`, and come from
the rules in `inputs.encoder.columns`, in order. Strip the spaces around each cell. A gap is an
empty cell, a mark such as NA, or one in `inputs.encoder.missing`.

A rule with `cycles` is for numbers, or for dates as seconds since 1970 in UTC. It gives
(value - mean) / scale. Then each cycle gives p, sin(pi p) and cos(pi p), where p = 2 f - 1, and f
is the fraction that has passed of the day (86400), the week from Monday (604800), the calendar
month (2629746) or the calendar year (31556952). For a gap these are all 0. If `marks_gaps`, the
last feature is 1 for a gap, and else 0.

A rule with `categories` gives a feature for each: 1 if the cell is that one, and else 0. null
stands for a gap. A cell with no exact match takes one in another letter case, unless `exact` lists
it. If `loose` is "typography", curly quotes, dashes, runs of spaces and a final period make no
difference either; if it is "digits", it takes the one with the same value.

A rule with `buckets` is for free text, where a gap is "". It gives
(ln(1 + characters) - mean) / scale.

If there are three inputs, the others are the tokens' ids (int32) and weights (float32), both
(rows, slots). A rule with `rare` categories has one slot, for the cell's index in that list with
the weight 1. A rule with `buckets` has `length` slots. {ngrams.RECIPE} Each of the cell's buckets
that is in `buckets` gives its index there, with the weight (1 + ln(count)) * idf[index]. Keep the
`length` heaviest, the first among equals, and scale their weights to a Euclidean norm of 1. Add to
each index the lengths of `rare` and `buckets` in all earlier rules. A spare slot has the weight 0.
"""
_IMAGE = """\
The input is float32, (images, 3, {size}, {size}), in the order red, green, blue. Turn each photo
upright by its EXIF tag, and put anything transparent on white. {resize}, with bicubic antialiasing
as Pillow does it. Divide its levels by 255, or by 65535 if they have 16 bits. Then subtract the
mean {mean} and divide by the deviation {std}, channel by channel.
"""
_RESIZING = {
    "fit": "Resize its central square to that size",
    "crop": "Resize its shorter side to that size and keep the central square",
    "squash": "Resize the whole photo to that size",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from `lazulite train`, or a classifier's folder")
    add("--out", type=Path, required=True, metavar="FILE", help="the ONNX file to write")


def run(args: argparse.Namespace) -> None:
    check_destination(args.out, args.model, args.model / "model.safetensors")
    model = load_predictor(args.model)
    example = tuple(model.description.inputs.example())
    lz.export_onnx(_Answering(model), example, args.out, metadata=_metadata(model))
    print(f"Wrote {utf8(str(args.out))}. Its metadata says how to prepare the inputs.")


class _Answering(nn.Module):
    """The network, followed by its softmax or by the target's scale."""

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.network, self.target = model.network, model.description.target

    def forward(self, *inputs: lz.Tensor) -> lz.Tensor:
        scores = self.network(*inputs)
        if isinstance(self.target, Quantity):
            return scores * self.target.scale + self.target.mean
        return scores.softmax(1)


def _metadata(model: Predictor) -> dict[str, str]:
    inputs = model.description.inputs
    data = {"inputs": model.description.to_dict()["inputs"]}
    if isinstance(inputs, TableInputs):
        recipe, data["features"] = _TABLE, inputs.encoder.dense_features
    else:
        resize = _RESIZING[inputs.resize]
        recipe = _IMAGE.format(size=inputs.size, mean=inputs.mean, std=inputs.std, resize=resize)
    output = "The prediction in the target's own units, (samples, 1)."
    if model.classes is not None:
        output, data["classes"] = "The probability of each of `classes`, by sample.", model.classes
    return {"preprocessing": recipe, "output": output} | {k: json.dumps(x) for k, x in data.items()}
