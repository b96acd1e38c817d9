"""Where each of PyTorch's modules gets its names from.

A module has a list of sources, and the first one that has a name supplies it. A source is a dict,
or the dotted name of a module or class, which is imported on first use. A key may be a pattern, and
then `{}` in a source stands for the last part of the module's name. Anything that is not found
here raises when it is used.
"""

from __future__ import annotations

import typing
from typing import Any

from lazulite.compat import inert
from lazulite.compat.inert import always, decorator, ignored, setting, unchanged

_AMP, _NN, _TENSORS = "lazulite.compat.amp", "lazulite.compat.modules", "lazulite.compat.tensors"
_OLDER, _VISION = "lazulite.compat.older_names", "lazulite.compat.vision"
_DOWNLOADS, _PROCESSES = "lazulite.compat.downloads", "lazulite.compat.processes"
_DATA, _TRANSFORMS = "lazulite.data", "lazulite.data.transforms"

# Kernels that PyTorch also offers at the top level, with the arguments that they have in `F`.
_FUNCTIONAL = """
    adaptive_avg_pool1d alpha_dropout bilinear celu_ hardshrink selu_ threshold_
    avg_pool1d celu channel_shuffle conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d cosine_similarity group_norm layer_norm max_pool1d max_pool2d max_pool3d
    pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm selu threshold
""".split()  # noqa: SIM905

_KERNELS = """
    _weight_norm batch_norm chain_matmul constant_pad_nd dropout dropout_ embedding fill
    instance_norm norm_except_dim vander
""".split()  # noqa: SIM905

# What PyTorch's modules import for themselves, and programs then import from them.
_TYPES = inert.Only("lazulite", ["Size", "Tensor", "device", "dtype"])
_NO_OVERRIDES = {f"has_torch_function{kind}": always(False) for kind in ("", "_unary", "_variadic")}

_NOT_COMPILING = dict.fromkeys(
    ("is_compiling", "is_dynamo_compiling", "is_exporting"), always(False)
)
_COMPILER_HINTS = {
    **dict.fromkeys(("allow_in_graph", "assume_constant_result", "disable"), decorator),
    **dict.fromkeys(("cudagraph_mark_step_begin", "graph_break", "mark_dynamic", "reset"), ignored),
}
_FLAGS = {"allow_tf32": False, "benchmark": False, "deterministic": False, "enabled": True}

# Programs choose from these by name, as in `models.__dict__[args.arch]`.
CATALOGUES = frozenset(
    [f"torch.{name}" for name in ("nn", "nn.functional", "nn.init", "optim", "optim.lr_scheduler")]
    + [f"torchvision.{name}" for name in ("datasets", "models", "transforms")]
)

SOURCES: dict[str, list[Any]] = {
    "safetensors.torch": ["lazulite.compat.saving:Safetensors"],  # its own reads PyTorch's memory
    "torch": [
        {
            "__version__": inert.VERSION,
            "_assert": inert.require,
            "_check": inert.check,
            "OutOfMemoryError": MemoryError,
            "clear_autocast_cache": ignored,
            "init_num_threads": ignored,
            "is_storage": always(False),
            "legacy_contiguous_format": "contiguous_format",
            "set_deterministic_debug_mode": ignored,
            "set_warn_always": ignored,
            "get_num_interop_threads": always(1),
            "set_flush_denormal": always(False),
            "set_num_interop_threads": ignored,
        },
        setting("use_deterministic_algorithms", "are_deterministic_algorithms_enabled", False),
        setting("set_float32_matmul_precision", "get_float32_matmul_precision", "highest"),
        _AMP,
        _TENSORS,
        "lazulite.compat.saving",
        "lazulite",
        inert.Only("lazulite.nn.functional", _FUNCTIONAL),
        inert.Only("lazulite.compat.kernels", _KERNELS),
        inert.Only("lazulite.func", ["vmap"]),
        inert.Only(_NN, ["compile"]),
        inert.Methods(),
    ],
    "torch._C": [inert.Only("lazulite", ["Generator", "Size", "device", "dtype"])],
    "torch._C._nn": ["lazulite.nn.functional"],
    "torch._VF": ["torch"],
    "torch._dynamo": [_NOT_COMPILING, _COMPILER_HINTS],
    "torch._utils": ["lazulite.compat.saving"],
    "torch.accelerator": ["lazulite.compat.devices:Accelerator"],
    "torch.amp": [_AMP],
    "torch.amp.*": [_AMP],
    "torch.autograd": [inert.Only(_TENSORS, ["Variable"]), "lazulite.autograd", inert.GRAD_MODES],
    "torch.autograd.function": [
        {"once_differentiable": unchanged},
        f"{_OLDER}:Autograd",
        "lazulite.autograd",
    ],
    "torch.autograd.profiler": [
        dict.fromkeys(("emit_nvtx", "record_function"), inert.block),
        {"profile": inert.only_if_disabled("torch.autograd.profiler.profile")},
    ],
    "torch.autograd.*": ["lazulite.autograd:{}", "torch.autograd"],
    "torch.backends": [],
    "torch.backends.cuda": [
        {"is_built": always(True), "sdp_kernel": inert.block},
        {f"enable_{kind}_sdp": ignored for kind in ("cudnn", "flash", "math", "mem_efficient")},
    ],
    "torch.backends.cuda.matmul": [_FLAGS],
    "torch.backends.cudnn": [
        _FLAGS,
        {"flags": inert.block, "version": always(None)},
        inert.Only("lazulite.cuda", ["is_available"]),
    ],
    "torch.backends.mps": [{"is_built": always(True)}, "lazulite.mps"],
    "torch.backends.*": [_FLAGS, {"flags": inert.block, "is_available": always(False)}],
    "torch.compiler": [_NOT_COMPILING, _COMPILER_HINTS, inert.Only(_NN, ["compile"])],
    "torch.cpu": [{"is_available": always(True), "device_count": always(1)}, "lazulite.cuda"],
    "torch.cpu.amp": [f"{_AMP}:Cpu"],
    "torch.cuda": ["lazulite.compat.devices:Cuda", "lazulite.cuda"],
    "torch.cuda.amp": [f"{_AMP}:Cuda"],
    "torch.cuda.amp.*": [f"{_AMP}:Cuda"],
    "torch.cuda.nvtx": [{"range": inert.block, "range_pop": ignored, "range_push": ignored}],
    "torch.distributed": [f"{_PROCESSES}:Distributed"],
    "torch.distributions": ["lazulite:distributions"],
    "torch.distributions.*": ["lazulite:distributions.{}", "lazulite:distributions"],
    "torch.fft": ["lazulite:fft"],
    "torch.func": ["lazulite:func"],
    "torch.fx": [{"wrap": unchanged}],
    "torch.hub": [_DOWNLOADS],
    "torch.jit": [
        {"TracerWarning": type("TracerWarning", (Warning,), {})},
        dict.fromkeys(("is_scripting", "is_tracing"), always(False)),
        dict.fromkeys(("export", "interface", "script", "script_if_tracing"), unchanged),
        dict.fromkeys(("_overload_method", "_script_if_tracing", "script_method"), unchanged),
        {"Attribute": unchanged, "Final": typing.Final, "ignore": decorator, "unused": unchanged},
        {"annotate": lambda the_type, the_value: the_value, "optimized_execution": inert.block},
        inert.Only(_NN, ["ScriptModule"]),
    ],
    "torch.jit.annotations": ["typing"],
    "torch.linalg": ["lazulite:linalg"],
    "torch.mps": [
        {"empty_cache": ignored},
        "lazulite.mps",
        inert.Only("lazulite", ["manual_seed"]),
    ],
    "torch.mtia": [{"is_available": always(False)}],
    "torch.multiprocessing": [{"set_sharing_strategy": ignored}, "multiprocessing", _PROCESSES],
    "torch.nn": [
        inert.Only(_NN, ["DataParallel", "SyncBatchNorm", "UninitializedParameter"]),
        "lazulite.nn",
        f"{_OLDER}:Layers",
    ],
    "torch.nn.attention": [{"sdpa_kernel": inert.block}],
    "torch.nn.functional": [
        f"{_OLDER}:Softmaxes",
        "lazulite.nn.functional",
        _NN,
        f"{_OLDER}:Functional",
        _TYPES,
        _NO_OVERRIDES,
    ],
    "torch.nn.init": ["lazulite.nn.init", _NN, f"{_OLDER}:Init"],
    "torch.nn.modules": ["lazulite.nn", _NN],
    "torch.nn.modules.*": ["lazulite.nn", _NN, _TYPES],
    "torch.nn.parallel": [_NN],
    "torch.nn.parallel.*": [_NN],
    "torch.nn.parameter": ["lazulite.nn", _NN, _TYPES],
    "torch.nn.utils": ["lazulite.nn.utils", f"{_OLDER}:Utils"],
    "torch.nn.utils.*": ["lazulite.nn.utils:{}", "lazulite.nn.utils"],
    "torch.onnx": [{"is_in_onnx_export": always(False)}],
    "torch.optim": ["lazulite.optim"],
    "torch.optim.lr_scheduler": [
        "lazulite.optim.lr_scheduler",
        "lazulite.compat.optimizers",
        inert.Only("lazulite.optim", ["Optimizer"]),
        _TYPES,
    ],
    "torch.optim.*": ["lazulite.compat.optimizers", "lazulite.optim:{}", "lazulite.optim"],
    "torch.overrides": [_NO_OVERRIDES],
    "torch.profiler": [{"record_function": inert.block}],
    "torch.random": [_TENSORS, "lazulite"],
    "torch.serialization": ["lazulite.compat.saving"],
    "torch.special": ["lazulite:special"],
    "torch.testing": ["lazulite.compat.testing"],
    "torch.utils": [],
    "torch.utils.checkpoint": ["lazulite.autograd:checkpoint", "lazulite.autograd"],
    "torch.utils.data": [_DATA],
    "torch.utils.data.*": [_DATA],
    "torch.utils.model_zoo": [_DOWNLOADS],
    "torch.utils.tensorboard": [inert.Only("lazulite.report", ["SummaryWriter"])],
    "torch.utils.tensorboard.writer": ["torch.utils.tensorboard"],
    "torch.version": [{"__version__": inert.VERSION, "cuda": None, "hip": None}],
    "torch.xpu": [{"is_available": always(False), "device_count": always(0)}],
    "torchvision": [
        {"__version__": inert.Version("0.29.1"), "get_image_backend": always("PIL")},
        {"disable_beta_transforms_warning": ignored},
    ],
    "torchvision.datasets": [_DATA],
    "torchvision.datasets.folder": [f"{_VISION}.images", "lazulite.data.folders"],
    "torchvision.datasets.utils": [_DOWNLOADS],
    "torchvision.datasets.*": [_DATA],
    "torchvision.io": [f"{_VISION}.images"],
    "torchvision.models": [f"{_VISION}.models"],
    "torchvision.models.resnet": [f"{_VISION}.models"],
    "torchvision.models.vgg": [f"{_VISION}.models"],
    "torchvision.ops": [f"{_VISION}.ops"],
    "torchvision.ops.boxes": [f"{_VISION}.ops"],
    "torchvision.ops.focal_loss": [f"{_VISION}.ops"],
    "torchvision.transforms": [_TRANSFORMS],
    "torchvision.transforms.functional": [f"{_TRANSFORMS}:functional", inert.INTERPOLATION],
    "torchvision.transforms.transforms": [_TRANSFORMS],
    "torchvision.transforms.v2": [_TRANSFORMS],
    "torchvision.utils": [inert.Only("lazulite.report", ["make_grid", "save_image"])],
}
