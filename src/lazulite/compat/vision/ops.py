"""The everyday part of `torchvision.ops`: boxes, the focal loss and stochastic depth."""

from __future__ import annotations

from typing import Any

import numpy as np

import lazulite as lz
from lazulite import Tensor, nn
from lazulite.nn import functional as F

# For each format, from the two halves of a box to its corners, and back.
_FORMATS: dict[str, tuple[Any, Any]] = {
    "xyxy": (lambda a, b: (a, b), lambda low, high: (low, high)),
    "xywh": (lambda a, size: (a, a + size), lambda low, high: (low, high - low)),
    "cxcywh": (
        lambda centre, size: (centre - size / 2, centre + size / 2),
        lambda low, high: ((low + high) / 2, high - low),
    ),
}


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Boxes in another of the formats "xyxy", "xywh" and "cxcywh"."""
    if not {in_fmt, out_fmt} <= _FORMATS.keys():
        raise ValueError(f"box_convert: the formats are {', '.join(_FORMATS)}.")
    corners = _FORMATS[in_fmt][0](boxes[..., :2], boxes[..., 2:])
    return lz.cat(_FORMATS[out_fmt][1](*corners), -1)


def box_area(boxes: Tensor) -> Tensor:
    """The area of each (x1, y1, x2, y2)."""
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def _overlaps(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each pair, the areas of the intersection, the union and the enclosing box."""
    a, b = boxes1[..., None, :], boxes2[..., None, :, :]
    low, high = a.minimum(b), a.maximum(b)
    common = (low[..., 2:] - high[..., :2]).clamp(min=0).prod(-1)
    enclosing = (high[..., 2:] - low[..., :2]).clamp(min=0).prod(-1)
    return common, box_area(a) + box_area(b) - common, enclosing


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The intersection over the union of each pair."""
    common, union, _ = _overlaps(boxes1, boxes2)
    return common / union


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou`, less the share of the enclosing box that neither covers."""
    common, union, enclosing = _overlaps(boxes1, boxes2)
    return common / union - (enclosing - union) / enclosing


def clip_boxes_to_image(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """The part of each box that lies in an image of (height, width)."""
    return boxes.clamp(min=0).minimum(boxes.new_tensor([size[1], size[0]] * 2))


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms`, in which only boxes with equal `idxs` suppress each other."""
    corners, kinds = np.array(boxes.detach()), np.array(idxs)
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    left, kept = np.argsort(-np.array(scores.detach()), kind="stable"), []
    while len(left):  # a row at a time, so that memory stays linear
        best, left = left[0], left[1:]
        kept.append(best)
        low = np.maximum(corners[left, :2], corners[best, :2])
        common = (np.minimum(corners[left, 2:], corners[best, 2:]) - low).clip(0).prod(1)
        with np.errstate(invalid="ignore"):
            close = common / (areas[left] + areas[best] - common) > iou_threshold
        left = left[~close | (kinds[left] != kinds[best])]
    return lz.tensor(np.array(kept, np.int64), device=boxes.device)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that no kept one of higher score overlaps too much, best first."""
    return batched_nms(boxes, scores, lz.zeros(len(boxes)), iou_threshold)


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """Binary cross-entropy, weighted by the chance of the wrong label to the power `gamma`."""
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"sigmoid_focal_loss: there is no reduction {reduction!r}.")
    wrong = lz.lerp(inputs.sigmoid(), 1 - inputs.sigmoid(), targets)
    loss = F.binary_cross_entropy_with_logits(inputs, targets, reduction="none") * wrong**gamma
    loss = loss * (1 - alpha + (2 * alpha - 1) * targets) if alpha >= 0 else loss
    return loss if reduction == "none" else getattr(loss, reduction)()


def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Dropout of each sample as a whole in the mode "row", or of all of them in "batch"."""
    if mode not in ("row", "batch"):
        raise ValueError(f"stochastic_depth: the mode is 'row' or 'batch', not {mode!r}.")
    mask = input.new_ones(len(input) if mode == "row" else 1, *[1] * (input.ndim - 1))
    return input * F.dropout(mask, p, training)


class StochasticDepth(nn.Module):
    """`stochastic_depth`, in training."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)
