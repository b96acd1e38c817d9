# Written by scripts/make_stubs.py: run `make reference` rather than edit it.
"""Layers and losses as functions: `from lazulite.nn import functional as F`."""

from collections.abc import Sequence
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.pooling import Size
from lazulite.nn.functional.windows import Sizes
from typing import Any

from lazulite.nn.functional.classification import accuracy as accuracy
def adaptive_avg_pool1d(input: Tensor, output_size: Size) -> Tensor:
    """The mean of each of as many windows as `output_size` asks. None keeps a size."""
def adaptive_avg_pool2d(input: Tensor, output_size: Size) -> Tensor:
    """The mean of each of as many windows as `output_size` asks. None keeps a size."""
def adaptive_avg_pool3d(input: Tensor, output_size: Size) -> Tensor:
    """The mean of each of as many windows as `output_size` asks. None keeps a size."""
def adaptive_max_pool1d(input: Tensor, output_size: Size, return_indices: bool = False) -> Tensor | Any:
    """The largest value in each of as many windows as `output_size` asks. None keeps a size."""
def adaptive_max_pool2d(input: Tensor, output_size: Size, return_indices: bool = False) -> Tensor | Any:
    """The largest value in each of as many windows as `output_size` asks. None keeps a size."""
def adaptive_max_pool3d(input: Tensor, output_size: Size, return_indices: bool = False) -> Tensor | Any:
    """The largest value in each of as many windows as `output_size` asks. None keeps a size."""
from lazulite.nn.functional.warping import affine_grid as affine_grid
from lazulite.nn.functional.noise import alpha_dropout as alpha_dropout
def avg_pool1d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """The mean of each window, which is placed as in max pooling. Padding counts as zeros."""
def avg_pool2d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """The mean of each window, which is placed as in max pooling. Padding counts as zeros."""
def avg_pool3d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """The mean of each window, which is placed as in max pooling. Padding counts as zeros."""
from lazulite.nn.functional.normalization import batch_norm as batch_norm
from lazulite.nn.functional.dense import bilinear as bilinear
from lazulite.nn.functional.losses import binary_cross_entropy as binary_cross_entropy
from lazulite.nn.functional.losses import binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from lazulite.nn.functional.activations import celu as celu
def celu_(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`celu`, in place."""
from lazulite.nn.functional.patches import channel_shuffle as channel_shuffle
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1) -> Tensor:
    """Correlate (batch, channels, *sizes) with a weight (outputs, channels / groups, *kernel).

    Padding is with zeros: a number for each side, "valid" or "same".
    """
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1) -> Tensor:
    """Correlate (batch, channels, *sizes) with a weight (outputs, channels / groups, *kernel).

    Padding is with zeros: a number for each side, "valid" or "same".
    """
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1) -> Tensor:
    """Correlate (batch, channels, *sizes) with a weight (outputs, channels / groups, *kernel).

    Padding is with zeros: a number for each side, "valid" or "same".
    """
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1) -> Tensor:
    """The transpose of a convolution, with a weight (channels, outputs / groups, *kernel).

    Size n becomes (n - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1.
    """
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1) -> Tensor:
    """The transpose of a convolution, with a weight (channels, outputs / groups, *kernel).

    Size n becomes (n - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1.
    """
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1) -> Tensor:
    """The transpose of a convolution, with a weight (channels, outputs / groups, *kernel).

    Size n becomes (n - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1.
    """
from lazulite.nn.functional.margins import cosine_embedding_loss as cosine_embedding_loss
from lazulite.nn.functional.distances import cosine_similarity as cosine_similarity
from lazulite.nn.functional.classification import cross_entropy as cross_entropy
from lazulite.nn.functional.ctc import ctc_loss as ctc_loss
from lazulite.nn.functional.noise import dropout as dropout
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, *sizes)."""
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, *sizes)."""
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, *sizes)."""
from lazulite.nn.functional.activations import elu as elu
def elu_(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`elu`, in place."""
from lazulite.nn.functional.lookup import embedding as embedding
from lazulite.nn.functional.lookup import embedding_bag as embedding_bag
from lazulite.nn.functional.noise import feature_alpha_dropout as feature_alpha_dropout
from lazulite.nn.functional.patches import fold as fold
def fractional_max_pool2d(input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: float | Sequence[float] | None = None, return_indices: bool = False, _random_samples: Tensor | None = None) -> Tensor | Any:
    """Max pooling to `output_size`, or to `output_ratio` of the size, by uneven random strides."""
def fractional_max_pool3d(input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: float | Sequence[float] | None = None, return_indices: bool = False, _random_samples: Tensor | None = None) -> Tensor | Any:
    """Max pooling to `output_size`, or to `output_ratio` of the size, by uneven random strides."""
from lazulite.nn.functional.losses import gaussian_nll_loss as gaussian_nll_loss
from lazulite.nn.functional.activations import gelu as gelu
from lazulite.nn.functional.activations import glu as glu
from lazulite.nn.functional.warping import grid_sample as grid_sample
from lazulite.nn.functional.normalization import group_norm as group_norm
from lazulite.nn.functional.noise import gumbel_softmax as gumbel_softmax
from lazulite.nn.functional.activations import hardshrink as hardshrink
from lazulite.nn.functional.activations import hardsigmoid as hardsigmoid
from lazulite.nn.functional.activations import hardswish as hardswish
from lazulite.nn.functional.activations import hardtanh as hardtanh
def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`hardtanh`, in place."""
from lazulite.nn.functional.margins import hinge_embedding_loss as hinge_embedding_loss
from lazulite.nn.functional.losses import huber_loss as huber_loss
from lazulite.nn.functional.normalization import instance_norm as instance_norm
from lazulite.nn.functional.resizing import interpolate as interpolate
from lazulite.nn.functional.losses import kl_div as kl_div
from lazulite.nn.functional.losses import l1_loss as l1_loss
from lazulite.nn.functional.normalization import layer_norm as layer_norm
from lazulite.nn.functional.activations import leaky_relu as leaky_relu
def leaky_relu_(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`leaky_relu`, in place."""
from lazulite.nn.functional.dense import linear as linear
from lazulite.nn.functional.other_pooling import local_response_norm as local_response_norm
from lazulite.nn.functional.activations import log_softmax as log_softmax
from lazulite.nn.functional.activations import logsigmoid as logsigmoid
def lp_pool1d(input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False) -> Tensor:
    """sum(x ** norm_type) ** (1 / norm_type), over each window. See `avg_pool2d`."""
def lp_pool2d(input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False) -> Tensor:
    """sum(x ** norm_type) ** (1 / norm_type), over each window. See `avg_pool2d`."""
def lp_pool3d(input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False) -> Tensor:
    """sum(x ** norm_type) ** (1 / norm_type), over each window. See `avg_pool2d`."""
from lazulite.nn.functional.margins import margin_ranking_loss as margin_ranking_loss
def max_pool1d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Tensor | Any:
    """The largest value in each window. In a tie, the first gets the whole gradient.

    The stride is the window's size unless given. A window that hangs over the end is dropped,
    unless `ceil_mode` is set. `return_indices` adds each value's position in its flattened channel.
    """
def max_pool2d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Tensor | Any:
    """The largest value in each window. In a tie, the first gets the whole gradient.

    The stride is the window's size unless given. A window that hangs over the end is dropped,
    unless `ceil_mode` is set. `return_indices` adds each value's position in its flattened channel.
    """
def max_pool3d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Tensor | Any:
    """The largest value in each window. In a tie, the first gets the whole gradient.

    The stride is the window's size unless given. A window that hangs over the end is dropped,
    unless `ceil_mode` is set. `return_indices` adds each value's position in its flattened channel.
    """
def max_unpool1d(input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """Zeros, with each value back at the index that max pooling gave for it.

    Pooling takes several sizes to one: `output_size` chooses among them.
    """
def max_unpool2d(input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """Zeros, with each value back at the index that max pooling gave for it.

    Pooling takes several sizes to one: `output_size` chooses among them.
    """
def max_unpool3d(input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """Zeros, with each value back at the index that max pooling gave for it.

    Pooling takes several sizes to one: `output_size` chooses among them.
    """
from lazulite.nn.functional.activations import mish as mish
from lazulite.nn.functional.losses import mse_loss as mse_loss
from lazulite.nn.functional.multihead import multi_head_attention_forward as multi_head_attention_forward
from lazulite.nn.functional.margins import multi_margin_loss as multi_margin_loss
from lazulite.nn.functional.margins import multilabel_margin_loss as multilabel_margin_loss
from lazulite.nn.functional.margins import multilabel_soft_margin_loss as multilabel_soft_margin_loss
from lazulite.nn.functional.classification import nll_loss as nll_loss
from lazulite.nn.functional.distances import normalize as normalize
from lazulite.nn.functional.classification import one_hot as one_hot
from lazulite.nn.functional.padding import pad as pad
from lazulite.nn.functional.distances import pairwise_distance as pairwise_distance
from lazulite.nn.functional.distances import pdist as pdist
from lazulite.nn.functional.patches import pixel_shuffle as pixel_shuffle
from lazulite.nn.functional.patches import pixel_unshuffle as pixel_unshuffle
from lazulite.nn.functional.losses import poisson_nll_loss as poisson_nll_loss
from lazulite.nn.functional.activations import prelu as prelu
from lazulite.nn.functional.activations import relu as relu
from lazulite.nn.functional.activations import relu6 as relu6
def relu_(input: Any, inplace: bool = False) -> Tensor:
    """`relu`, in place."""
from lazulite.nn.functional.normalization import rms_norm as rms_norm
from lazulite.nn.functional.noise import rrelu as rrelu
from lazulite.nn.functional.noise import rrelu_ as rrelu_
from lazulite.nn.functional.attention import scaled_dot_product_attention as scaled_dot_product_attention
from lazulite.nn.functional.activations import selu as selu
def selu_(input: Tensor, inplace: bool = False) -> Tensor:
    """`selu`, in place."""
from lazulite.nn.functional.activations import sigmoid as sigmoid
from lazulite.nn.functional.activations import silu as silu
from lazulite.nn.functional.losses import smooth_l1_loss as smooth_l1_loss
from lazulite.nn.functional.margins import soft_margin_loss as soft_margin_loss
from lazulite.nn.functional.activations import softmax as softmax
from lazulite.nn.functional.activations import softmin as softmin
from lazulite.nn.functional.activations import softplus as softplus
from lazulite.nn.functional.activations import softshrink as softshrink
from lazulite.nn.functional.activations import softsign as softsign
from lazulite.nn.functional.activations import tanh as tanh
from lazulite.nn.functional.activations import tanhshrink as tanhshrink
from lazulite.nn.functional.activations import threshold as threshold
def threshold_(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`threshold`, in place."""
from lazulite.nn.functional.margins import triplet_margin_loss as triplet_margin_loss
from lazulite.nn.functional.margins import triplet_margin_with_distance_loss as triplet_margin_with_distance_loss
from lazulite.nn.functional.patches import unfold as unfold
