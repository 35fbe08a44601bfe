"""`torch.nn.functional`, in inference mode.

A weight may be a Tensor, an array, a torch tensor or an `nn.Parameter`. To store an array or a torch tensor
under a name, uncopied, and transposed while it is written, pass `nn.Parameter(data, name="...")`; each such
object is stored once in each graph.
"""

# ruff: noqa: I001  # it would give each name a statement of its own
import typing as _typing

from oxtrace.nn.functional._activation import (
    alpha_dropout as alpha_dropout,
    celu as celu,
    celu_ as celu_,
    dropout as dropout,
    dropout1d as dropout1d,
    dropout2d as dropout2d,
    dropout3d as dropout3d,
    elu as elu,
    elu_ as elu_,
    feature_alpha_dropout as feature_alpha_dropout,
    gelu as gelu,
    glu as glu,
    hardshrink as hardshrink,
    hardsigmoid as hardsigmoid,
    hardswish as hardswish,
    hardtanh as hardtanh,
    hardtanh_ as hardtanh_,
    leaky_relu as leaky_relu,
    leaky_relu_ as leaky_relu_,
    log_softmax as log_softmax,
    logsigmoid as logsigmoid,
    mish as mish,
    prelu as prelu,
    relu as relu,
    relu6 as relu6,
    relu_ as relu_,
    rrelu as rrelu,
    selu as selu,
    selu_ as selu_,
    sigmoid as sigmoid,
    silu as silu,
    softmax as softmax,
    softmin as softmin,
    softplus as softplus,
    softshrink as softshrink,
    softsign as softsign,
    tanh as tanh,
    tanhshrink as tanhshrink,
    threshold as threshold,
    threshold_ as threshold_,
)
from oxtrace.nn.functional._attention import (
    rotary_embedding as rotary_embedding,
    scaled_dot_product_attention as scaled_dot_product_attention,
)
from oxtrace.nn.functional._convolution import (
    conv1d as conv1d,
    conv2d as conv2d,
    conv3d as conv3d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
    conv_transpose3d as conv_transpose3d,
    fold as fold,
    unfold as unfold,
)
from oxtrace.nn.functional._linear import (
    bilinear as bilinear,
    cosine_similarity as cosine_similarity,
    embedding as embedding,
    embedding_bag as embedding_bag,
    grouped_mm as grouped_mm,
    linear as linear,
    normalize as normalize,
    one_hot as one_hot,
    pairwise_distance as pairwise_distance,
)
from oxtrace.nn.functional._loss import (
    binary_cross_entropy as binary_cross_entropy,
    binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
    cross_entropy as cross_entropy,
    huber_loss as huber_loss,
    kl_div as kl_div,
    l1_loss as l1_loss,
    mse_loss as mse_loss,
    nll_loss as nll_loss,
    smooth_l1_loss as smooth_l1_loss,
)
from oxtrace.nn.functional._multihead import multi_head_attention_forward as multi_head_attention_forward
from oxtrace.nn.functional._normalization import (
    batch_norm as batch_norm,
    group_norm as group_norm,
    instance_norm as instance_norm,
    layer_norm as layer_norm,
    local_response_norm as local_response_norm,
    rms_norm as rms_norm,
)
from oxtrace.nn.functional._padding import onnx_pads as onnx_pads, pad as pad, same_pads as same_pads
from oxtrace.nn.functional._pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    adaptive_avg_pool3d as adaptive_avg_pool3d,
    adaptive_max_pool1d as adaptive_max_pool1d,
    adaptive_max_pool2d as adaptive_max_pool2d,
    adaptive_max_pool3d as adaptive_max_pool3d,
    avg_pool1d as avg_pool1d,
    avg_pool2d as avg_pool2d,
    avg_pool3d as avg_pool3d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
    max_pool3d as max_pool3d,
)
from oxtrace.nn.functional._recurrent import recurrent as recurrent
from oxtrace.nn.functional._resampling import (
    affine_grid as affine_grid,
    channel_shuffle as channel_shuffle,
    grid_sample as grid_sample,
    interpolate as interpolate,
    pixel_shuffle as pixel_shuffle,
    pixel_unshuffle as pixel_unshuffle,
)

if not _typing.TYPE_CHECKING:  # a type checker goes by the `as` of each import
    __all__ = [name for name in dir() if name[0] != "_"]
