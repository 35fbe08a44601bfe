"""The table that checks `oxtrace.nn` against torch. A case is source text that runs with either library.

In a case's shapes, a letter is a size that the symbolic run leaves open. An input is float32 unless it is a
function of the shape.
"""

import itertools
from typing import NamedTuple

import numpy as np

# Each symbolic model is run at both.
SIZES = [
    {"b": 2, "d": 6, "h": 9, "w": 10, "l": 5, "s": 7},
    {"b": 3, "d": 7, "h": 14, "w": 11, "l": 8, "s": 3},
]


class Input(NamedTuple):
    shape: str
    make: object = None


class Case(NamedTuple):
    source: str  # a module, or a function of the inputs
    inputs: tuple[Input, ...]
    since: int  # the first opset that can express it


CASES = []


def cases(template, *inputs, since=13, **options):
    """Adds a case for each combination of the options, which fill the template's fields."""
    inputs = tuple(Input(x) if isinstance(x, str) else x for x in inputs)
    for values in itertools.product(*options.values()):
        CASES.append(Case(template.format(**dict(zip(options, values, strict=True))), inputs, since))


def integers(shape, below):
    return Input(shape, lambda random, size: random.integers(0, below, size))


def mask(shape, *, blind=False):
    """True in each row's first column. With `blind`, the second row is all False."""

    def make(random, size):
        values = random.random(size) < 0.6
        values[..., 0] = True
        if blind:
            values[..., 1, :] = False
        return values

    return Input(shape, make)


def bias(shape, **options):
    return Input(
        shape,
        lambda random, size: np.where(
            mask(shape, **options).make(random, size), random.normal(size=size), -np.inf
        ).astype(np.float32),
    )


def hidden(shape):
    return Input(shape, lambda random, size: ~mask(shape).make(random, size))


def wide(shape):
    return Input(shape, lambda random, size: random.normal(0, 12, size).astype(np.float32))


BOTH = [False, True]
IMAGES = {1: "b 4 w", 2: "b 4 h w", 3: "b 4 d h w"}

# ---- linear and embedding

for shape in ("6", "b 6", "b l 6", "b 2 l 6"):
    cases("nn.Linear(6, 4, bias={bias})", shape, bias=BOTH)
    cases("F.linear", shape, "4 6", "4")
cases("F.linear", "b l 6", "6")
cases("nn.Bilinear(3, 4, 5, bias={bias})", "b l 3", "b l 4", bias=BOTH)
cases("nn.Embedding(11, 4, padding_idx={index})", integers("b l", 11), index=[None, 0, -1])
cases("F.embedding", integers("l", 11), "11 3")
cases(
    "lambda ids, w: F.embedding_bag(ids, w, mode={mode!r}, padding_idx={index})",
    integers("b l", 11),
    "11 3",
    mode=["sum", "mean", "max"],
    index=[None, -1],
)
cases("lambda ids, w: F.embedding_bag(ids, w, ids.new_tensor([0, 0, 1]))", integers("l", 11), "11 3")
cases("lambda x: F.one_hot(x, {classes})", integers("b l", 5), classes=[-1, 7])
cases("lambda x: F.normalize(x, {options})", "b 4 l", options=["", "1", "3, -1", "2, 0, 5.0", "float('inf')"])
cases("nn.CosineSimilarity({dim})", "b 4 l", "1 4 1", dim=[1, -1])
cases("nn.PairwiseDistance({options})", "b l", "b l", options=["", "1, keepdim=True"])
cases("nn.{layer}", "b 4 h w", layer=["Identity(3)", "Flatten()", "Flatten(0, 2)", "Unflatten(1, (2, -1))"])

# ---- activations

cases(
    "nn.{layer}",
    wide("b 4 l"),
    layer=[
        "ReLU()",
        "ReLU6()",
        "LeakyReLU()",
        "LeakyReLU(0.3)",
        "PReLU()",
        "PReLU(4)",
        "RReLU()",
        "ELU()",
        "ELU(0.5)",
        "SELU()",
        "CELU()",
        "CELU(2.0)",
        "CELU(-20.0)",
        "GELU()",
        "GELU('tanh')",
        "SiLU()",
        "Mish()",
        "Hardsigmoid()",
        "Hardswish()",
        "Hardtanh()",
        "Hardtanh(-2,3)",
        "Softplus()",
        "Softplus(2,1)",
        "Softplus(0.5)",
        "Softsign()",
        "Sigmoid()",
        "Tanh()",
        "LogSigmoid()",
        "Tanhshrink()",
        "Hardshrink(2)",
        "Softshrink(2)",
        "Threshold(1,7)",
        "GLU(1)",
        "Softmax(1)",
        "Softmax()",
        "Softmin(-1)",
        "LogSoftmax(-1)",
        "Softmax2d()",
        "Dropout()",
        "Dropout1d()",
        "AlphaDropout()",
        "FeatureAlphaDropout()",
    ],
)
cases("nn.Dropout2d()", IMAGES[2])
cases("nn.Dropout3d()", IMAGES[3])
cases("nn.PReLU(4)", "b 4")
cases(
    "lambda x: (F.{function}(y := x + 1, inplace=True), y)",
    wide("b l"),
    function=[
        "relu",
        "relu6",
        "hardtanh",
        "leaky_relu",
        "rrelu",
        "elu",
        "selu",
        "celu",
        "silu",
        "mish",
        "hardsigmoid",
        "hardswish",
    ],
)
cases(
    "lambda x: (F.{function}_(y := x + 1), y)",
    wide("b l"),
    function=["relu", "hardtanh", "leaky_relu", "elu", "selu", "celu"],
)
cases("lambda x: (F.threshold_(y := x + 1, 0.5, -3), y)", "b l")
cases("lambda x: F.softmax(x, -1, dtype=torch.float64)", "b l")
cases("lambda x: F.relu(x - 2)", integers("b l", 5))

# ---- convolution

for n, image in IMAGES.items():
    cases(
        f"nn.Conv{n}d(4, 6, {{options}})",
        image,
        options=[
            "3",
            "1, bias=False",
            "3, stride=2, padding=1, groups=2",
            "3, padding='same', dilation=2",
            "4, padding='same'",
            "2, padding='valid'",
            *(f"3, padding=2, padding_mode='{mode}'" for mode in ("reflect", "replicate", "circular")),
            "4, padding='same', padding_mode='reflect'",
        ],
    )
    cases(
        f"nn.ConvTranspose{n}d(4, 6, {{options}})",
        image,
        options=["3", "2, stride=2, bias=False", "3, 2, 1, 1, groups=2", "3, 3, 2, 2, dilation=2"],
    )
    cases(f"nn.{{layer}}{n}d(4, 2, 3)", image[2:], layer=["Conv", "ConvTranspose"])
cases("nn.Conv2d(4, 8, (1, 3), (2, 1), (0, 2), (1, 2), 4)", IMAGES[2])
cases("nn.ConvTranspose1d(4, 2, 3, output_padding=1, dilation=2)", IMAGES[1])
cases("lambda x, w, b: F.conv2d(x, w, b, [2], 1)", IMAGES[2], "3 4 2 3", "3")
cases(
    "Calling(nn.ConvTranspose1d(4, 2, 3, 2, 1), lambda m, x: m(x, [x.shape[2] * 2 - {less}]))",
    "b 4 w",
    less=[0, 1],
)
cases("nn.Unfold({options})", IMAGES[2], options=["2", "(2, 3), 2, 1, (2, 1)", "3, stride=3"])
cases(
    "nn.{module}.weight_norm(nn.{layer}, dim={dim})",
    "b 4 4",
    module=["utils", "utils.parametrizations"],
    layer=["Conv1d(4, 2, 3)", "Linear(4, 3)"],
    dim=[0, 1, None, -1],
)
cases("nn.Unfold(2)", "4 h w")
cases("nn.Fold((4, 5), 2, padding={padding})", "b 8 12", since=18, padding=[0])
cases("nn.Fold((4, 5), (2, 3), 1, 1, 2)", "12 9", since=18)

# ---- pooling

for n, image in IMAGES.items():
    cases(
        f"nn.MaxPool{n}d({{options}}, ceil_mode={{ceil}})",
        image,
        options=["2", "3, 2, 1", "3, 3, 1", "2, 3", "2, 3, 1, 3", "3, 2, return_indices=True"],
        ceil=BOTH,
    )
    cases(
        f"nn.AvgPool{n}d({{options}}, ceil_mode={{ceil}})",
        image,
        options=["2", "3, 2, 1", "3, 3, 1", "4, 3, 1", "2, 3", "3, 2, 1, count_include_pad=False"],
        ceil=BOTH,
    )
    cases(f"nn.Adaptive{{kind}}Pool{n}d({{size}})", image, kind=["Avg", "Max"], size=[1, 3, 5, 12])
    cases(f"nn.{{layer}}Pool{n}d(2)", image[2:], layer=["Max", "Avg", "AdaptiveAvg", "AdaptiveMax"])
cases("nn.AvgPool2d((3, 2), (2, 3), 1, {ceil}, divisor_override=5)", IMAGES[2], ceil=BOTH)
cases("nn.Adaptive{kind}Pool2d({size})", IMAGES[2], kind=["Avg", "Max"], size=[(None, 2), (1, None), (3, 1)])
cases("lambda x: F.adaptive_avg_pool2d(x, (x.shape[2] // 2, 3))", IMAGES[2])
cases("lambda x: F.{kind}_pool2d(x, x.shape[2:])", IMAGES[2], kind=["avg", "max"])
cases("lambda x: F.{kind}_pool1d(x, x.size(2))", IMAGES[1], kind=["avg", "max"])
# onnxruntime's optimizer likes to fold a pad into the pooling after it.
cases(
    "lambda x: F.{pool}",
    IMAGES[2],
    pool=[
        "max_pool2d(F.pad(x - 3, (1, 1, 0, 1)), 3, 2)",
        "avg_pool2d(F.pad(x, (1, 1, 0, 1)), 3, 2)",
        "avg_pool2d(F.pad(x, (1, 0, 0, 1)), 3, 2, 1, count_include_pad=False)",
    ],
)

# ---- normalization

for n, image in IMAGES.items():
    cases(
        f"nn.{{kind}}Norm{n}d(4, 1e-2, affine={{affine}}, track_running_stats={{tracks}})",
        image,
        kind=["Batch", "Instance"],
        affine=BOTH,
        tracks=BOTH,
    )
    cases(f"nn.InstanceNorm{n}d(4, affine=True)", image[2:])
    cases("nn.GroupNorm({groups}, 4, affine={affine})", image, groups=[1, 2, 4], affine=BOTH)
    cases("nn.LocalResponseNorm({size}, 0.3)", image, size=[2, 3])
cases("nn.{layer}", "b 8", layer=["BatchNorm1d(8)", "SyncBatchNorm(8)", "GroupNorm(2, 8)"])
cases(
    "nn.LayerNorm({options})",
    "b l 3 8",
    options=["8", "(3, 8), 0.1", "8, bias=False", "8, elementwise_affine=False"],
)
cases("nn.RMSNorm({options})", "b l 3 8", options=["8", "(3, 8), 0.1", "8, elementwise_affine=False"])
cases("lambda x: F.{norm}_norm(x, x.shape[1:])", "b l s", norm=["layer", "rms"])
cases("lambda x: F.rms_norm(x * 1e-4, [8])", "b 8")
cases("lambda x: F.group_norm(x + 100, 2)", IMAGES[2])
cases("lambda x, b: F.layer_norm(x, [8], None, b)", "b 8", "8")

# ---- padding and resampling

for n, image in IMAGES.items():
    for kind in ("Zero", "Reflection", "Replication", "Circular"):
        cases(f"nn.{kind}Pad{n}d({{pads}})", image, pads=[2, (1, 3, 0, 2, 2, 0)[: 2 * n], (-1, 2) * n])
    cases(f"nn.ConstantPad{n}d(1, 2.5)", image)
    linear = ["linear", "bilinear", "trilinear"][n - 1]
    targets = ["size=7", "size=1", "size=20", "scale_factor=2", "scale_factor=0.5", "scale_factor=1.7"]
    modes = ["'nearest'", "'nearest-exact'", f"'{linear}'", f"'{linear}', align_corners=True"]
    if n == 2:
        modes += ["'bicubic'", "'bicubic', align_corners=True"]
        targets += ["scale_factor=(3, 0.7)", "scale_factor=1.5, recompute_scale_factor=True", "size=(6, 22)"]
        cases(
            "lambda x: F.interpolate(x, {target}, mode='{mode}', antialias=True)",
            image,
            since=18,
            target=["size=(4, 6)", "size=17", "scale_factor=0.5"],
            mode=["bilinear", "bicubic"],
        )
    cases("nn.Upsample({target}, mode={mode})", image, target=targets[:: 1 + (n == 3)], mode=modes)
    cases("nn.Upsample({target}, mode='area')", image, target=["size=4", "scale_factor=0.5"])
cases(
    "nn.Upsample(scale_factor={factors}, mode='{mode}')",
    IMAGES[2],
    factors=[(1.1, 2.095), (1.0625, 1.25), (1.1, 12.5)],
    mode=["nearest", "nearest-exact", "bilinear"],
)
cases("lambda x: F.pad(x, (0, x.shape[1] % 4, 1, 0), value=-1)", "b l s")
cases("lambda x: F.pad(x, (0, 4 - x.shape[2]))", "b l s")
cases(
    "lambda x: F.pad(x, (x.shape[0] - 1, 1), mode='{mode}')",
    "b l s",
    mode=["reflect", "replicate", "circular"],
)
cases("lambda x: F.pad(x, (1, 2), value=True)", mask("b l"))
cases("lambda x: F.pad(x, (1, 2), value=7)", integers("b l", 3))
cases(
    "lambda x, y: F.interpolate(x, y.shape[1:], mode='{mode}')",
    "b 2 l s",
    "1 h w",
    mode=["nearest", "bilinear"],
)
cases("lambda x: F.interpolate(x, [2 * size for size in x.shape[2:]])", IMAGES[2])
cases("nn.Upsampling{kind}2d(scale_factor=2)", IMAGES[2], kind=["Nearest", "Bilinear"])
sampling = "lambda x, grid: F.grid_sample(x, grid, '{mode}', '{padding}', {align})"
paddings = ["zeros", "border", "reflection"]
cases(
    sampling,
    IMAGES[2],
    "b l s 2",
    since=16,
    mode=["bilinear", "nearest", "bicubic"],
    padding=paddings,
    align=BOTH,
)
cases(sampling, IMAGES[3], "b 2 l s 3", since=20, mode=["bilinear", "nearest"], padding=paddings, align=BOTH)
cases("lambda x: F.affine_grid(x, (x.shape[0], 1, 3, 4), {align})", "b 2 3", since=20, align=BOTH)
for shape in ("8 h w", "b 8 h w", "b 2 8 h w"):
    cases("nn.PixelShuffle(2)", shape)
    cases("nn.Sequential(nn.PixelShuffle(2), nn.ReLU(), nn.PixelUnshuffle(2))", shape)
cases("nn.PixelUnshuffle(3)", "b 2 6 9")
cases("nn.ChannelShuffle(2)", "b 6 h w")

# ---- attention

attention = "lambda *x: F.scaled_dot_product_attention(*x, {options})"
for heads in (4, 2, 1):
    grouped = f"enable_gqa={heads != 4}"
    inputs = "b 4 l 8", f"b {heads} s 8", f"b {heads} s 6"
    cases(attention, *inputs, options=[grouped, f"scale=0.7, {grouped}", f"is_causal=True, {grouped}"])
    for kind, shape in itertools.product((mask, bias), ("l s", "4 l s", "b 1 l s", "b 4 l s")):
        cases(attention, *inputs, kind(shape, blind=True), options=[grouped])
    for shape in ("b 1 1 s", "1 s", "b 1 l 1"):
        cases(attention, *inputs, mask(shape), options=[grouped])
cases(attention, "b 4 l 8", "b 4 l 8", "b 4 l 8", options=["is_causal=True", "scale=-1.0", "scale=0.0"])
cases(attention, "b 4 1 8", "b 4 s 8", "b 4 s 8", options=["is_causal=True"])
cases(attention, "b 4 l 8", "1 1 s 8", "1 1 s 8", options=[""])
cases(attention, "b 4 l 8", "b 2 s 8", "b 1 s 8", options=["enable_gqa=True"])
cases(attention, "b l w", "b s w", "b s 3", options=["", "is_causal=True"])
cases(attention, "l 8", "s 8", "s 3", mask("l s", blind=True), options=[""])
cases(
    "lambda q, k, m: F.scaled_dot_product_attention(q, k, k, (~m).float() * torch.finfo(torch.float32).min)",
    *("b 4 l 8", "b 4 s 8", mask("b 1 l s", blind=True)),
)

multihead = "Calling(nn.MultiheadAttention(8, 2, {layer}), lambda m, {call})"
for layer, query, key in (("", "l b 8", "s b 8"), ("batch_first=True", "b l 8", "b s 8"), ("", "l 8", "s 8")):
    is_batched = "b" in query
    cases(multihead, query, layer=[layer], call=["x: m(x, x, x)", "x: m(x, x, x, need_weights=False)[0]"])
    for kind in (hidden, bias):
        cases(
            multihead,
            *(query, key, key, kind("b s" if is_batched else "s"), kind("l s")),
            layer=[layer, f"add_bias_kv=True, add_zero_attn=True, {layer}"],
            call=[
                "q, k, v, p, a: m(q, k, v, p, True, a, False)",
                "q, k, v, p, a: m(q, k, v, p, False)[0]",
                "q, k, v, p, a: m(q, k, k, attn_mask=a)",
            ],
        )
cases(
    multihead,
    "l b 8",
    "s b 3",
    "s b 5",
    layer=["kdim=3, vdim=5", "0.1, False, kdim=3, vdim=5"],
    call=["*x: m(*x)"],
)
cases(multihead, "l 2 8", hidden("4 l l"), layer=["bias=False"], call=["x, a: m(x, x, x, attn_mask=a)"])
layers = ["", "activation='gelu', norm_first=True", "activation=F.silu, bias=False"]
cases(
    "nn.TransformerEncoderLayer(8, 2, 16, {options})", "l b 8", hidden("l l"), hidden("b l"), options=layers
)
cases(
    "nn.TransformerDecoderLayer(8, 2, 16, {options})",
    "l b 8",
    "s b 8",
    bias("l l"),
    bias("l s"),
    options=layers,
)
cases(
    "nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, nn.LayerNorm(8))",
    "b l 8",
)
cases("nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16), 2)", "l b 8", "s b 8")
cases(
    "Calling(nn.Transformer(8, 2, 1, 2, 16, batch_first=True), lambda m, x, y, p: m(x, y, "
    "tgt_mask=m.generate_square_subsequent_mask(y.shape[1]), "
    "tgt_is_causal={hint}, memory_key_padding_mask=p))",
    *("b s 8", "b l 8", hidden("b s")),
    hint=[None, True],
)

# ---- recurrent

for kind in ("LSTM", "GRU", "RNN"):
    options = ["", "2, bias=False", "2, bidirectional=True, batch_first=True"]
    cases(f"nn.{kind}(3, 4, {{options}})", "l b 3", options=options)
    cases(f"nn.{kind}(3, 4, bidirectional=True)", "l 3")
    cases(f"nn.{kind}Cell(3, 4, {{bias}})", "b 3", bias=BOTH)
    state = "(h, -h)" if kind == "LSTM" else "h"
    with_state = f"Calling(nn.{kind}{{layer}}, lambda m, x, h: m(x, {state}))"
    cases(with_state, "b l 3", "4 b 4", layer=["(3, 4, 2, batch_first=True, bidirectional=True)"])
    cases(with_state, "l 3", "1 4", layer=["(3, 4)"])
    cases(with_state, "b 3", "b 4", layer=["Cell(3, 4)"])
    cases(with_state, "3", "4", layer=["Cell(3, 4)"])
cases("nn.{layer}(3, 4, nonlinearity='relu')", "b 3", layer=["RNN", "RNNCell"])

# ---- losses

cases("nn.{loss}Loss()", "b l", "b l", loss=["L1", "MSE", "Huber", "SmoothL1", "BCEWithLogits"])
cases(
    "Calling(nn.{loss}(), lambda m, x, y: m(x.sigmoid(), y.sigmoid()))",
    "b l",
    "b l",
    loss=["BCELoss", "KLDivLoss"],
)
cases("nn.{loss}(ignore_index=1)", "b 4 l", integers("b l", 4), loss=["NLLLoss", "CrossEntropyLoss"])
