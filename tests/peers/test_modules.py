"""Every layer beside PyTorch's, on PyTorch's own samples and on a grid of other settings.

A sample is answered if its outputs, gradients and state agree, and unanswered if it raises. No
answer may be wrong. The interpreter runs every sample, and the compiler one for each layer.
"""

import functools
import itertools
import random
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map

import lazulite as lz
from lazulite import nn
from lazulite.core import programs


class Sample(NamedTuple):
    settings: Any  # the constructor's (args, kwargs)
    inputs: Any  # the call's (args, kwargs)
    training: bool = True


def published(info):
    for training in (True, False)[: 1 + info.train_and_eval_differ]:
        options = {"device": "cpu", "dtype": torch.float64, "requires_grad": False}
        for x in info.module_inputs_func(info, training=training, **options):
            make, call = x.constructor_input, x.forward_input
            yield Sample((make.args, make.kwargs), (call.args, call.kwargs), training)


def grid(*shapes, **choices):
    """Every combination of the settings, on normal inputs. PyTorch refuses some of them."""
    for values in itertools.product(*choices.values()):
        inputs = tuple(torch.randn(shape, dtype=torch.float64) for shape in shapes)
        yield Sample(((), dict(zip(choices, values, strict=True))), (inputs, {}))


IMAGE, EITHER = (2, 4, 5, 6), (False, True)
OFFSETS = torch.tensor([0, 2, 3, 3])
WINDOW = {"kernel_size": (2, (3, 2)), "stride": (1, 2, 3), "padding": (0, 1)}
CHANNELS = {"in_channels": [4], "out_channels": [6], "groups": (1, 2), "dilation": (1, 3)}
SMOOTH = {"mode": ("bilinear", "bicubic"), "align_corners": EITHER}
ROUGH = {"mode": ("nearest", "nearest-exact", "area")}
SCALES = {"scale_factor": (2, 0.5, 1.7, (3.0, 0.7)), "recompute_scale_factor": EITHER}
SIZES = {"size": (1, (3, 7), (5, 6), (10, 18), (14, 4))}
PADS = {"padding": (0, 2, (1, 0, 4, 2), (-1, 2, 3, -2), (-2, -1, 0, 1))}
EDGES = {"padding_mode": ("reflect", "replicate", "circular"), "padding": ((1, 2), "same")}

OTHERS = {
    "Upsample": lambda: itertools.chain(
        *(grid(IMAGE, **how, **to) for how in (SMOOTH, ROUGH) for to in (SCALES, SIZES)),
        grid(IMAGE, scale_factor=(1.1, 2.1), mode=("bilinear", "nearest-exact")),
        grid((2, 2, 7), size=(3, 20), mode=["linear"], align_corners=EITHER),
        grid((1, 2, 3, 4, 2), size=[(5, 3, 2)], mode=("trilinear", "nearest", "area")),
    ),
    "UpsamplingNearest2d": lambda: grid(IMAGE, **SIZES),
    "UpsamplingBilinear2d": lambda: grid(IMAGE, **SIZES),
    "Conv2d": lambda: grid(IMAGE, kernel_size=[(2, 3)], **CHANNELS, **EDGES),
    "ConvTranspose2d": lambda: grid(IMAGE, output_padding=(0, 1, 2), **CHANNELS, **WINDOW),
    "AvgPool2d": lambda: grid(IMAGE, ceil_mode=EITHER, count_include_pad=EITHER, **WINDOW),
    "MaxPool2d": lambda: grid(
        IMAGE, ceil_mode=EITHER, dilation=(1, 2), return_indices=[True], **WINDOW
    ),
    "AdaptiveAvgPool2d": lambda: grid(IMAGE, output_size=SIZES["size"]),
    "AdaptiveMaxPool2d": lambda: grid(IMAGE, output_size=SIZES["size"], return_indices=[True]),
    **dict.fromkeys(
        ("ZeroPad2d", "ReflectionPad2d", "ReplicationPad2d", "CircularPad2d"),
        lambda: grid(IMAGE, **PADS),
    ),
    "Unfold": lambda: grid(IMAGE, dilation=(1, 2), **WINDOW),
    "Fold": lambda: grid((2, 12, 6), output_size=((4, 6), (5, 6), (3, 4)), **WINDOW),
    "PixelShuffle": lambda: grid(IMAGE, upscale_factor=(1, 2)),
    "PixelUnshuffle": lambda: grid((2, 4, 6), downscale_factor=(1, 2)),
    "Flatten": lambda: grid(IMAGE, start_dim=(0, 1), end_dim=(2, -1)),
    "Unflatten": lambda: grid(IMAGE, dim=(1, -1), unflattened_size=[(2, -1)]),
    "ChannelShuffle": lambda: grid(IMAGE, groups=(1, 2, 4)),
    "LPPool2d": lambda: grid(IMAGE, norm_type=(2, 4, np.inf), kernel_size=(2, 3), ceil_mode=EITHER),
    "LazyLinear": lambda: grid(IMAGE, out_features=[3], bias=EITHER),
    "LazyBatchNorm2d": lambda: grid(IMAGE, affine=EITHER),
    "LazyInstanceNorm2d": lambda: grid(IMAGE, eps=[0.1]),
    "AdaptiveLogSoftmaxWithLoss": lambda: [
        Sample(((8, 9, [2, 5], 2.0), {}), ((torch.randn(6, 8).double(), torch.arange(6) * k), {}))
        for k in (0, 1)
    ],
    "EmbeddingBag": lambda: [
        Sample(((6, 3), {"mode": mode, "padding_idx": 2}), ((torch.arange(6), OFFSETS), {}))
        for mode in ("sum", "mean", "max")
    ],
    "Hardsigmoid": lambda: grid((100,)),
    "CosineSimilarity": lambda: grid(IMAGE, (5, 1), dim=(0, 1, -1)),
    "PairwiseDistance": lambda: grid((3, 4), (4,), p=(1, 2, 3.5), keepdim=EITHER),
}
PUBLISHED = {info.module_cls.__name__: info for info in module_db}
LAYERS = sorted(name for name in {*PUBLISHED, *OTHERS} if hasattr(nn, name))


def samples(name):
    torch.manual_seed(0)
    random.seed(0)
    found = list(published(PUBLISHED[name])) if name in PUBLISHED else []
    return found + list(OTHERS.get(name, list)())


def translated(x):
    """One of PyTorch's arguments, as lazulite's."""
    if isinstance(x, torch.Tensor):
        return lz.tensor(x.detach().numpy())
    if isinstance(x, torch.dtype):
        return getattr(lz, str(x).removeprefix("torch."))
    if isinstance(x, torch.nn.utils.rnn.PackedSequence):
        return nn.utils.rnn.PackedSequence(*map(translated, x))
    if isinstance(x, torch.nn.TransformerEncoderLayer):
        sizes = x.self_attn.embed_dim, x.self_attn.num_heads, x.linear1.out_features
        options = {"batch_first": x.self_attn.batch_first, "norm_first": x.norm_first}
        options |= {"bias": x.linear1.bias is not None, "layer_norm_eps": x.norm1.eps}
        return nn.TransformerEncoderLayer(*sizes, x.dropout.p, translated(x.activation), **options)
    if getattr(x, "__name__", None) in ("relu", "gelu"):
        return getattr(nn.functional, x.__name__)
    return x


def converted(function, tree):
    return tree_map(function, tree, is_leaf=lambda x: hasattr(x, "batch_sizes"))


def results(lib, module, inputs, training):
    """The outputs, the gradients of inputs and parameters, and the state after a call."""

    def is_real(x):
        return isinstance(x, lib.Tensor) and x.is_floating_point()

    args, kwargs = inputs
    tracked = args[:1] if type(module).__name__ == "SoftMarginLoss" else args  # as PyTorch needs
    leaves = [x.requires_grad_() for x in tree_leaves(tracked) if is_real(x)]
    args = tree_map(lambda x: x.clone() if is_real(x) else x, args)  # for layers that work in place
    outputs = tree_leaves(module.train(training)(*args, **kwargs))
    rng = np.random.default_rng(0)
    terms = [(x * lib.tensor(rng.normal(size=x.shape))).sum() for x in outputs if is_real(x)]
    sum(terms).backward()
    found = {f"output {i}": x for i, x in enumerate(outputs) if x is not None}
    for name, x in (*enumerate(leaves), *module.named_parameters()):
        found[f"gradient of {name}"] = lib.zeros_like(x) if x.grad is None else x.grad
    return {key: x.detach().numpy() for key, x in (found | module.state_dict()).items()}


def answered(name, sample):
    """True, or the error that lazulite raised; None if PyTorch has no answer itself."""
    ours = converted(translated, (sample.settings, sample.inputs))
    try:
        args, kwargs = sample.settings
        peer = getattr(torch.nn, name)(*args, **kwargs).double()
        if name.startswith("Lazy"):
            peer(*sample.inputs[0])
        for param in peer.parameters():  # so that no scale is 1, and no bias 0
            param.data += 0.1 * torch.randn_like(param)
        state = {key: x.numpy().copy() for key, x in peer.state_dict().items()}
        inputs = converted(lambda x: x.clone() if torch.is_tensor(x) else x, sample.inputs)
        expected = results(torch, peer, inputs, sample.training)
    except (RuntimeError, ValueError):
        return None
    try:
        (args, kwargs), inputs = ours
        module = getattr(nn, name)(*args, **kwargs).double()
        module.load_state_dict(state)
        found = results(lz, module, inputs, sample.training)
    except Exception as error:
        return error
    assert list(found) == list(expected)
    for key, value in expected.items():
        context = f"{key} of {peer}"
        if key.startswith("gradient"):  # a zero stays zero here, where PyTorch may make it NaN
            found[key] = np.where(np.isnan(value), value, found[key])
        assert_allclose(found[key], value, rtol=1e-6, atol=1e-7, strict=True, err_msg=context)
    return True


@functools.cache
def outcomes(name):
    with warnings.catch_warnings(action="ignore"), programs.engine("interpreter"):
        found = [(sample, answered(name, sample)) for sample in samples(name)]
    return [(sample, outcome) for sample, outcome in found if outcome is not None]


@pytest.mark.parametrize("name", LAYERS)
def test_no_wrong_answer(name):
    right = [sample for sample, outcome in outcomes(name) if outcome is True]
    assert right, outcomes(name)
    with warnings.catch_warnings(action="ignore"), programs.engine("compiler"):
        assert answered(name, right[len(right) // 2]) is True


def test_nearly_all_are_answered():
    every = [(name, outcome) for name in LAYERS for _, outcome in outcomes(name)]
    errors = [f"{name}: {outcome!r}" for name, outcome in every if outcome is not True]
    print(
        *errors, f"{len(every) - len(errors)} of {len(every)}, for {len(LAYERS)} layers", sep="\n"
    )
    assert len(errors) <= 0.05 * len(every)


@pytest.mark.parametrize("size", [(3, 4), (9, 2), (12, 13)])
@pytest.mark.parametrize("corners", EITHER)
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing(mode, corners, size, interpreter):
    x = torch.randn(1, 2, 9, 11, dtype=torch.float64)
    options = {"mode": mode, "align_corners": corners, "antialias": True}
    expected = torch.nn.functional.interpolate(x, size, **options)
    found = nn.functional.interpolate(translated(x), size, **options)
    assert_allclose(found.numpy(), expected.numpy(), atol=1e-9)


@pytest.mark.parametrize("size", [(2, 3, 4, 5), (1, 1, 1, 3), (2, 1, 3, 2, 4)])
@pytest.mark.parametrize("corners", EITHER)
@pytest.mark.filterwarnings("ignore")
def test_affine_grid(size, corners, interpreter):
    theta = torch.randn(size[0], len(size) - 2, len(size) - 1, dtype=torch.float64)
    expected = torch.nn.functional.affine_grid(theta, size, corners)
    found = nn.functional.affine_grid(translated(theta), size, corners)
    assert_allclose(found.numpy(), expected.numpy(), atol=1e-12, strict=True)


CONSTRAINTS = {
    "weight_norm": lambda utils, m: utils.weight_norm(m),
    "whole weight_norm": lambda utils, m: utils.weight_norm(m, dim=None),
    "spectral_norm": lambda utils, m: utils.spectral_norm(m, n_power_iterations=2),
    "parametrized weight_norm": lambda utils, m: utils.parametrizations.weight_norm(m, dim=1),
    "parametrized spectral_norm": lambda utils, m: utils.parametrizations.spectral_norm(m),
    **{
        f"orthogonal by {how}": lambda utils, m, how=how: utils.parametrizations.orthogonal(
            m, "weight", how
        )
        for how in ("matrix_exp", "cayley", "householder")
    },
    "pruned": lambda utils, m: utils.prune.ln_structured(
        utils.prune.l1_unstructured(m, "weight", 0.3), "weight", 1, 2, 1
    ),
}


@pytest.mark.parametrize("kind", ["Conv2d", "ConvTranspose2d"])
@pytest.mark.parametrize("name", CONSTRAINTS)
@pytest.mark.filterwarnings("ignore")
def test_constraints_on_weights(name, kind, interpreter):
    import torch.nn.utils.prune

    peer, module = (getattr(lib.nn, kind)(4, 3, (2, 3)).double() for lib in (torch, lz))
    module.load_state_dict({key: x.numpy() for key, x in peer.state_dict().items()})
    CONSTRAINTS[name](torch.nn.utils, peer)
    CONSTRAINTS[name](nn.utils, module)
    if "spectral" in name or "orthogonal" in name:  # which start from random vectors
        for param in peer.parameters():
            param.data -= 0.1 * torch.rand_like(param)
        module.load_state_dict({key: x.numpy() for key, x in peer.state_dict().items()})
    x = torch.randn(IMAGE, dtype=torch.float64)
    found = results(lz, module, ((translated(x),), {}), True)
    expected = results(torch, peer, ((x,), {}), True)
    assert list(found) == list(expected)
    for key, value in expected.items():
        assert_allclose(found[key], value, rtol=1e-7, atol=1e-9, strict=True, err_msg=key)


@pytest.mark.parametrize("separate", EITHER)
def test_multi_head_attention_as_a_function(separate, interpreter):
    q, k, w, bias = (torch.randn(*n).double() for n in [(3, 2, 4), (5, 2, 4), (12, 4), (12,)])
    given = (
        q,
        k,
        k,
        4,
        2,
        w,
        bias,
        None,
        None,
        True,
        0.0,
        w[:4],
        None,
        True,
        None,
        True,
        k[:3, 0] @ k[:, 0].T,
    )
    given += separate, *w.flip(0).chunk(3)
    found = nn.functional.multi_head_attention_forward(*map(translated, given))
    for ours, theirs in zip(
        found, torch.nn.functional.multi_head_attention_forward(*given), strict=True
    ):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-9, strict=True)
