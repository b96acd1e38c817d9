"""PyTorch's own operator samples, run on every function that has a namesake here.

A sample is *answered* if it gives a result rather than an error. Every result has to agree with
PyTorch's in shape, type, value and gradient, and each engine has to answer 95% of its samples.
"""

import functools
import itertools
import re
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import lazulite as lz
from lazulite.core import programs
from lazulite.nn import functional as F

# These count as unanswered if they are missing.
LEAST = """
    abs add all amax amin any argmax argmin atan2 bmm broadcast_to cat ceil chunk clamp cos cumsum
    diagonal div einsum eq erf exp expand expm1 flatten flip floor gather ge gt index_select
    isfinite isnan le lerp log log1p log2 log_softmax logical_and logical_not logical_or logsumexp
    lt masked_fill masked_select matmul max maximum mean min minimum movedim mul narrow ne neg
    nonzero outer permute pow prod reciprocal remainder repeat repeat_interleave reshape roll round
    rsqrt scatter scatter_add sigmoid sign sin softmax sort split sqrt square squeeze stack std sub
    sum tanh topk transpose tril triu unbind unsqueeze var view where
"""
LEAST_FUNCTIONAL = """
    adaptive_avg_pool2d avg_pool1d avg_pool2d batch_norm binary_cross_entropy
    binary_cross_entropy_with_logits conv1d conv2d conv3d conv_transpose2d cosine_similarity
    cross_entropy elu embedding gelu group_norm hardsigmoid hardswish huber_loss kl_div l1_loss
    layer_norm leaky_relu linear logsigmoid max_pool1d max_pool2d mish mse_loss nll_loss normalize
    pad relu relu6 rms_norm silu smooth_l1_loss softplus
"""
REQUIRED = {*LEAST.split(), *(f"nn.functional.{name}" for name in LEAST_FUNCTIONAL.split())}

# The values of these are random or unspecified, so only shapes and types are compared.
ARBITRARY = r"bernoulli|dropout|empty|multinomial|^normal|^rand|rrelu|gumbel|lowrank"

# For each type, how many samples of an operator to take on each engine, evenly spread.
SAMPLES = {
    "interpreter": {
        torch.float64: 150,
        torch.float32: 12,
        torch.int64: 12,
        torch.bool: 4,
        torch.uint8: 3,
        torch.float16: 2,
        torch.bfloat16: 2,
    },
    "compiler": {torch.float32: 2},
    "linked": {torch.float32: 6},  # enough for a unit to be used at other sizes
    "complex": {torch.complex128: 12, torch.complex64: 2},  # on the interpreter
}
TOLERANCES = {"float64": 1e-7, "float32": 3e-4, "float16": 1e-2, "bfloat16": 6e-2}
TOLERANCES |= {"complex128": 1e-7, "complex64": 3e-4}
LOOSER = {"logcumsumexp": 10}  # its samples are near 10,000, where float32 has three decimals
# In the half types, PyTorch's own steps overflow, or round a point to another pixel.
FULL_PRECISION_ONLY = {"matrix_exp", "nn.functional.grid_sample", "nn.functional.soft_margin_loss"}
UNSPECIFIED_TIES = {"kthvalue", "mode", "topk"}  # PyTorch may name any of several equal elements
# A singular vector or an eigenvector may have either sign, so only sizes are compared.
UNSPECIFIED_SIGNS = {"linalg.eig", "linalg.eigh", "linalg.svd", "svd"}


def on_a_copy(name):
    return lambda x, *args, **kwargs: getattr(x.clone(), name)(*args, **kwargs)


def without_signs(name, function):
    def sizes(x, *args, **kwargs):
        first, *others = function(x, *args, **kwargs)
        if len(others) == 1:
            return first, abs(others[0])
        count = others[0].shape[-1]  # any further vectors are arbitrary
        last = others[1].mT if name == "linalg.svd" else others[1]
        return abs(first[..., :count]), others[0], abs(last[..., :count])

    return sizes


# For these, the samples are not arguments of the function that bears the name.
ADAPTED = {
    "einsum": lambda operands, equation: lz.einsum(equation, operands),
    "nn.functional.embedding": lambda weight, ids, **options: F.embedding(ids, weight, **options),
    "nn.functional.embedding_bag": lambda weight, ids, **more: F.embedding_bag(ids, weight, **more),
    "normal.in_place": on_a_copy("normal_"),
    "linalg.lstsq.grad_oriented": lambda *args, **options: lz.linalg.lstsq(*args, **options)[:2],
    "linalg.pinv.singular": lambda a, b: lz.linalg.pinv(a @ b.mT),
    "pca_lowrank": lambda a, b, **options: lz.pca_lowrank(a @ b.mT, **options),
    "svd_lowrank": lambda a, b, **options: lz.svd_lowrank(a @ b.mT, **options),
    "polygamma": lz.Tensor.polygamma,
    "special.polygamma": lz.Tensor.polygamma,
    "where": lz.Tensor.where,
    "zero_": on_a_copy("zero_"),
}


def find(name):
    for root in (lz, lz.Tensor):
        found = functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), root)
        if isinstance(found, property):
            return found.fget
        if callable(found) and found is not getattr(object, name, None):
            return found
    return None


OPERATORS = {op.full_name: op for op in op_db if op.name in REQUIRED or find(op.name)}


def mapped(function, tree):
    if isinstance(tree, dict):
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        items = [mapped(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree)


def leaves(tree):
    found = []
    mapped(found.append, tree)
    return found


def as_array(x):
    x = x.detach()
    return (x.float() if str(x.dtype).endswith("bfloat16") else x).numpy(force=True)


def type_name(x):
    return str(x.dtype).split(".")[1]


def ported(x):
    if isinstance(x, torch.Tensor):
        return lz.tensor(as_array(x), getattr(lz, type_name(x)), requires_grad=x.requires_grad)
    if isinstance(x, (torch.dtype, torch.memory_format)):
        return getattr(lz, str(x).split(".")[1])
    if isinstance(x, torch.nn.PairwiseDistance):
        return lz.nn.PairwiseDistance()
    return str(x) if isinstance(x, torch.device) else x


def own_leaf(x):
    if not isinstance(x, torch.Tensor):
        return x
    return x.detach().clone().requires_grad_(x.requires_grad)


def is_foreign(x):
    """Whether an argument is of a kind that there is none of here: sparse, or complex half."""
    dtype = x.dtype if isinstance(x, torch.Tensor) else x
    if isinstance(x, torch.Tensor) and x.layout is not torch.strided:
        return True
    return dtype is torch.complex32


def samples(op, dtype, most):
    if not op.supports_dtype(dtype, "cpu"):
        return []
    if op.name in FULL_PRECISION_ONLY and dtype in (torch.float16, torch.bfloat16):
        return []
    torch.manual_seed(0)
    tracked = (dtype.is_complex or dtype in (torch.float32, torch.float64)) and op.supports_autograd
    every = op.sample_inputs("cpu", dtype, requires_grad=tracked)
    every = [((s.input, *s.args), s.kwargs) for s in itertools.islice(every, 20 * most + 100)]
    for (x, *_), options in every:
        if "fractional" in op.name:  # so that both draw the same strides
            draws = torch.rand(*x.shape[:2], x.ndim - 2, dtype=dtype)
            options.setdefault("_random_samples", draws)
        if "dropout_p" in options:  # so that attention has one right answer
            options["dropout_p"] = 0.0
    if "multi_head" in op.name:  # whose dropout is a positional argument
        every = [((*args[:10], 0.0, *args[11:]), options) for args, options in every]
    every = [sample for sample in every if not any(map(is_foreign, leaves(sample)))]
    return every[::-1][:: -(-len(every) // most) or 1]


def outcome(function, sample, weights_for):
    """A function's results, and the gradients of their weighted sum."""
    inputs = [x for x in leaves(sample) if getattr(x, "requires_grad", False)]
    results = leaves(function(*sample[0], **sample[1]))
    terms = [
        (y * weights_for(y)).sum().real
        for y in results
        if getattr(y, "requires_grad", False) and inputs
    ]
    if terms:
        sum(terms).backward()
    return results, [x.grad for x in inputs]


def weights(y):
    array = np.random.default_rng(0).uniform(0.5, 1.5, tuple(y.shape))
    array = array * np.exp(3j * array) if y.is_complex() else array
    return (torch if isinstance(y, torch.Tensor) else lz).tensor(array, dtype=y.dtype)


def difference(ours, theirs, tolerance, arbitrary=False, is_gradient=False):
    """What is wrong with a result, if anything."""
    if not isinstance(theirs, torch.Tensor):
        if is_gradient:
            return "a gradient for nothing" if ours is not None and ours.numpy().any() else None
        return None if ours == theirs else f"{ours} for {theirs}"
    if is_gradient and ours is None:
        ours = lz.zeros(tuple(theirs.shape), dtype=getattr(lz, type_name(theirs)))
    if (ours.shape, type_name(ours)) != (tuple(theirs.shape), type_name(theirs)):
        return f"{type_name(ours)}{ours.shape} for {type_name(theirs)}{tuple(theirs.shape)}"
    a, b = as_array(ours), as_array(theirs)
    if arbitrary:
        return None
    close = a == b
    if b.dtype.kind in "fc":
        tolerance = max(tolerance, TOLERANCES[type_name(theirs)])
        scale = np.abs(b[np.isfinite(b)]).max(initial=0).clip(1 if is_gradient else 0.01, 100)
        close = np.isclose(a, b, tolerance, tolerance * scale, equal_nan=True)
    if is_gradient:
        close |= np.isnan(b)  # a zero gradient stays zero here, where PyTorch may make it NaN
    return None if close.all() else f"{a[~close][:3]} for {b[~close][:3]}"


def described(sample):
    return mapped(lambda x: f"{type_name(x)}{list(x.shape)}" if torch.is_tensor(x) else x, sample)


@functools.cache
def survey(name, engine):
    """How many samples were answered, the error of each of the others, and the wrong answers."""
    answered, errors, wrong = 0, [], []
    op = OPERATORS[name]
    function = ADAPTED.get(name) or ADAPTED.get(op.name) or find(op.name)
    if name == "linalg.pinv.hermitian":  # its samples are not symmetric
        op, function = (lambda a, f=f, **more: f(a + a.mT, **more) for f in (op, function))
    if name in UNSPECIFIED_SIGNS:
        op, function = without_signs(name, op), without_signs(name, function)
    arbitrary = bool(re.search(ARBITRARY, name))
    for dtype, most in SAMPLES[engine].items():
        tolerance = TOLERANCES.get(str(dtype).split(".")[1], 0) * LOOSER.get(name, 1)
        tolerance = max(tolerance, TOLERANCES["float32"] * (name == "cov"))  # its weights' type
        tied = name in UNSPECIFIED_TIES and dtype not in (torch.float32, torch.float64)
        for sample in samples(OPERATORS[name], dtype, most):
            ours = mapped(ported, sample)
            try:
                expected, expected_grads = outcome(op, mapped(own_leaf, sample), weights)
            except (RuntimeError, TypeError, IndexError, ValueError):
                continue
            try:
                with programs.engine(engine.replace("complex", "interpreter")):
                    results, grads = outcome(function, ours, weights)
                    lz.sync()
            except Exception as error:
                errors.append(f"{type(error).__name__}: {error} {described(sample)}")
                continue
            answered += 1
            faults = [len(results) != len(expected) and f"{len(results)} results"]
            for pair in zip(results[:1] if tied else results, expected, strict=False):
                faults.append(difference(*pair, tolerance, arbitrary))
            for pair in zip(grads, expected_grads, strict=True):
                fault = difference(*pair, tolerance, arbitrary, is_gradient=True)
                faults.append(fault and f"gradient: {fault}")
            wrong += [f"{fault} in {described(sample)}" for fault in faults if fault][:1]
    return answered, errors, wrong


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("engine", SAMPLES)
def test_no_answer_is_wrong(name, engine):
    assert survey(name, engine)[2] == []


@pytest.mark.parametrize("engine", SAMPLES)
def test_nearly_every_sample_is_answered(engine):
    """Of the complex samples, only those for the Fourier transforms have to be."""
    names = [name for name in OPERATORS if engine != "complex" or re.search("fft|stft", name)]
    answered = sum(survey(name, engine)[0] for name in names)
    unanswered = +Counter({name: len(survey(name, engine)[1]) for name in names})
    total = answered + unanswered.total()
    print(f"{len(names)} operators: {answered} of {total} samples answered; not {unanswered}")
    assert answered >= 0.95 * total


def vmap_faults(name):
    """Where `vmap` over the first argument differs from a loop. None for each that it refuses."""
    op, faults = OPERATORS[name], []
    function = ADAPTED.get(name) or ADAPTED.get(op.name) or find(op.name)
    for sample in samples(op, torch.float64, 3):
        (x, *args), options = mapped(ported, sample)
        if not isinstance(x, lz.Tensor) or re.search(f"{ARBITRARY}|^(equal|bfloat16|resize)", name):
            continue
        batch = lz.stack([x, x.flip(tuple(range(x.ndim)))]).detach().requires_grad_(x.requires_grad)

        def one(member, args=args, options=options):
            return leaves(function(member, *args, **options))

        def answers(results, batch=batch, args=args):
            tracked = [y for y in leaves([batch, args]) if getattr(y, "requires_grad", False)]
            terms = [(y * weights(y)).sum().real for y in results if y.requires_grad]
            return [
                *results,
                *(lz.autograd.grad(sum(terms), tracked, materialize_grads=True) if terms else ()),
            ]

        try:
            expected = answers([*map(lz.stack, zip(*map(one, batch), strict=True))])
            expected = [torch.from_numpy(as_array(y)) for y in expected]
        except Exception:  # the second member is not a valid input, or the results are no tensors
            continue
        try:
            pairs = zip(answers(lz.vmap(one)(batch)), expected, strict=True)
            faults.append(next(filter(None, (difference(*pair, 1e-7) for pair in pairs)), ""))
        except RuntimeError as error:
            faults.append(None if str(error).startswith("vmap:") else repr(error))
    return faults


@pytest.mark.parametrize("name", OPERATORS)
def test_vmap_is_a_loop(name, interpreter):
    assert not any(vmap_faults(name))


def test_the_required_functions_exist():
    assert {name for name in REQUIRED if find(name) is None} == set()
    assert {op.name for op in OPERATORS.values()} >= REQUIRED
