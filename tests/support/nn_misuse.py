"""Spoils one argument at a time of each layer and function of `oxtrace.nn`, in 1 GiB of address space.

    python tests/support/nn_misuse.py [SHARE [SEED]]

Prints each call that is slow, raises an error that is not ours, or gives a model that the checker refuses.
SHARE, from 0 to 1, keeps to a seeded part of the calls.
"""

import ast
import collections
import inspect
import json
import random
import resource
import signal
import sys

import numpy as np
import onnx

import oxtrace
from oxtrace import nn
from oxtrace._tree import leaves
from oxtrace.nn._names import names_of

# `t(...)` is a float input of that shape and `i(...)` an integer one. `n` is 8, or symbolic.
_STATELESS = """ReLU ReLU6 SELU SiLU Mish Hardsigmoid Hardswish Softmax Softmin LogSoftmax Hardshrink
    Softshrink ELU CELU Sigmoid Tanh Softsign LogSigmoid Tanhshrink Dropout GELU GLU LeakyReLU RReLU Hardtanh
    Softplus Softmax2d PReLU Flatten"""
_ELEMENTWISE = """relu relu6 hardtanh leaky_relu rrelu elu selu celu gelu silu mish hardsigmoid hardswish
    softplus softsign sigmoid tanh logsigmoid tanhshrink hardshrink softshrink glu softmax log_softmax softmin
    dropout alpha_dropout normalize"""
_RANKED = """
    F.conv{d}d({x}, t(2, 4, {kernel}), t(2))
    F.conv_transpose{d}d({x}, t(4, 2, {kernel}), t(2))
    F.max_pool{d}d({x}, 2)
    F.max_pool{d}d({x}, 2, ceil_mode=True, return_indices=True)
    F.avg_pool{d}d({x}, 3, 2, 1, True)
    F.adaptive_avg_pool{d}d({x}, 3)
    F.adaptive_max_pool{d}d({x}, 3)
    F.interpolate({x}, 5)
    F.interpolate({x}, scale_factor=1.5)
    nn.Conv{d}d(4, 2, 3)({x})
    nn.Conv{d}d(4, 2, 3, padding='same', padding_mode='reflect')({x})
    nn.ConvTranspose{d}d(4, 2, 3, 2)({x})
    nn.MaxPool{d}d(2)({x})
    nn.AvgPool{d}d(2)({x})
    nn.AdaptiveAvgPool{d}d(2)({x})
    nn.AdaptiveMaxPool{d}d(2)({x})
    nn.BatchNorm{d}d(4)({x})
    nn.InstanceNorm{d}d(4, affine=True)({x})
    nn.ConstantPad{d}d(1, 2.0)({x})
    nn.ZeroPad{d}d(1)({x})
    nn.ReflectionPad{d}d(1)({x})
    nn.ReplicationPad{d}d(1)({x})
    nn.CircularPad{d}d(1)({x})
"""
_OTHERS = """
    F.threshold(t(2, n), 1.0, 2.0)
    F.prelu(t(2, 4, n), t(4))
    F.linear(t(n, 4), t(2, 4), t(2))
    F.linear(t(2, n, 4), t(2, 4), t(2))
    F.bilinear(t(n, 4), t(n, 3), t(2, 4, 3), t(2))
    F.embedding(i(n), t(4, 2))
    F.embedding_bag(i(2, n), t(4, 2))
    F.embedding_bag(i(n), t(4, 2), i(2), mode='sum')
    F.one_hot(i(n), 4)
    F.cosine_similarity(t(2, n), t(2, n))
    F.pairwise_distance(t(2, n), t(2, n))
    F.unfold(t(2, 4, n, n), 2)
    F.fold(t(2, 4, 9), 4, 2)
    F.batch_norm(t(2, 4, n), t(4), t(4))
    F.batch_norm(t(2, 4, n), None, None, training=True)
    F.instance_norm(t(2, 4, n))
    F.group_norm(t(2, 4, n), 2)
    F.layer_norm(t(2, n), [n])
    F.rms_norm(t(2, n), [n])
    F.local_response_norm(t(2, 4, n), 2)
    F.pad(t(2, 4, n), (1, 2))
    F.pad(t(2, 4, n), (1, 2), 'reflect')
    F.pad(t(2, 4, n), (1, 2), 'replicate')
    F.pad(t(2, 4, n), (1, 2), 'circular')
    F.onnx_pads((1, 2), 3)
    F.same_pads([n], 3)
    F.interpolate(t(2, 4, n, n), 5, mode='bilinear')
    F.interpolate(t(2, 4, n, n), scale_factor=1.5, mode='bicubic')
    F.interpolate(t(2, 4, n, n), scale_factor=0.5, mode='area')
    F.grid_sample(t(2, 4, n, n), t(2, 3, 3, 2))
    F.affine_grid(t(2, 2, 3), (2, 1, n, n))
    F.pixel_shuffle(t(2, 4, n, n), 2)
    F.pixel_unshuffle(t(2, 4, n, n), 2)
    F.channel_shuffle(t(2, 4, n), 2)
    F.scaled_dot_product_attention(t(2, 4, n, 4), t(2, 4, n, 4), t(2, 4, n, 4))
    F.scaled_dot_product_attention(t(2, 4, n, 4), t(2, 2, n, 4), t(2, 2, n, 4), t(n, n), enable_gqa=True)
    F.rotary_embedding(t(2, 2, n, 4), t(n, 2), t(n, 2))
    F.recurrent(t(n, 2, 4), None, [t(8, 4), t(8, 2)], 'LSTM')
    nn.Threshold(1.0, 2.0)(t(2, n))
    nn.Linear(4, 2)(t(2, n, 4))
    nn.Bilinear(4, 3, 2)(t(n, 4), t(n, 3))
    nn.Embedding(4, 2, 0)(i(n))
    nn.LayerNorm(4)(t(n, 4))
    nn.RMSNorm(4)(t(n, 4))
    nn.GroupNorm(2, 4)(t(2, 4, n))
    nn.SyncBatchNorm(4)(t(n, 4))
    nn.LocalResponseNorm(3)(t(2, 4, n, n))
    nn.Unflatten(1, (2, 2))(t(n, 4))
    nn.CosineSimilarity()(t(2, n), t(2, n))
    nn.PairwiseDistance()(t(2, n), t(2, n))
    nn.Upsample(5)(t(2, 4, n))
    nn.UpsamplingNearest2d(scale_factor=2)(t(2, 4, n, n))
    nn.UpsamplingBilinear2d(scale_factor=2)(t(2, 4, n, n))
    nn.PixelShuffle(2)(t(4, n, n))
    nn.PixelUnshuffle(2)(t(4, n, n))
    nn.ChannelShuffle(2)(t(2, 4, n))
    nn.Unfold(2)(t(4, n, n))
    nn.Fold(4, 2)(t(4, 9))
    nn.LSTM(4, 2)(t(n, 2, 4))
    nn.GRU(4, 2, bidirectional=True)(t(n, 4), t(2, 2))
    nn.RNN(4, 2)(t(n, 4))
    nn.LSTMCell(4, 2)(t(n, 4))
    nn.GRUCell(4, 2)(t(n, 4))
    nn.RNNCell(4, 2)(t(n, 4))
    nn.MultiheadAttention(4, 2)(t(n, 2, 4), t(3, 2, 4), t(3, 2, 4))
    nn.TransformerEncoderLayer(4, 2, 4)(t(n, 4))
    nn.TransformerDecoderLayer(4, 2, 4)(t(n, 4), t(3, 4))
    nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 1)(t(n, 4))
    nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 4), 1)(t(n, 4), t(3, 4))
    nn.Transformer(4, 2, 1, 1, 4)(t(n, 4), t(3, 4))
    nn.Transformer.generate_square_subsequent_mask(n)
"""
CALLS = [
    *(f"nn.{name}()(t(2, 4, n))" for name in _STATELESS.split()),
    *(f"F.{name}(t(2, 4, n))" for name in _ELEMENTWISE.split()),
    *(
        line.strip().format(d=d, x=f"t(2, 4{', n' * d})", kernel="3, " * d)
        for d in (1, 2, 3)
        for line in _RANKED.strip().splitlines()
    ),
    "F.multi_head_attention_forward(t(n, 4), t(n, 4), t(n, 4), 4, 2, t(12, 4), t(12), None, None, False, 0, "
    "t(4, 4), t(4))",
    *map(str.strip, _OTHERS.strip().splitlines()),
]
VALUES = """
    None; True; 0; 1; -1; -9; 3; 10**5; 10**9; 10**12; 2**62; 2**63; -2**63; 10**400; 0.0; 2.5; 1e-50; 1e300
    np.inf; np.nan; 1j; ''; 'ab'; b'a'; object(); {}; (); [None]; ['a', 'b']; [[1]]; (0, 0); (-1, -1)
    (-9, -9); (1.5, 2.5); (10**12, 1); (2**62, 2**62); [1] * 100; range(2**40); np.int8(100); np.ones(2)
    np.ones((), 'f'); n; t(); t(0); t(1); t(4); t(2, 0, 8); t(2, 4, 0); t(2, 0, 8, 4); t(2, 4, 8, 0)
    t(1, 1, 1, 1, 1, 1); i(); i(2); i(2, 4, 8); t(2, 4, 2**40); t(2, 2**40); t(2, 4, 2**30, 2**30)
    t(2, 2**30, 8, 8); t(2, 4, n) > 0; t(2, 4, n).double(); unranked(); words()
"""
RUNS = [(13, 8), (18, oxtrace.Dim("n")), (23, 8), (23, oxtrace.Dim("n"))]  # the opset, and `n`


def namespace(g, n):
    def declare(dtype, shape):
        return g.input(f"x{len(g.inputs)}", dtype, shape)

    return {
        "nn": nn,
        "F": nn.functional,
        "np": np,
        "n": n,
        "t": lambda *shape: declare(np.float32, shape),
        "i": lambda *shape: declare(np.int64, shape),
        "unranked": lambda: declare(np.float32, ["m"]).reshape(declare(np.int64, ["k"])),
        "words": lambda: declare(str, [2, 4, n]),
    }


def spoiled(source):
    """The source with one argument replaced or added, in each way."""
    outer = ast.parse(source, mode="eval").body
    with oxtrace.trace() as g:
        names = namespace(g, 8)
        for call in [outer, *[outer.func] * isinstance(outer.func, ast.Call)]:
            function = eval(ast.unparse(call.func), names)
            if isinstance(function, type):
                formals = list(inspect.signature(function.__init__).parameters.values())[1:]
            else:
                formals = inspect.signature(getattr(function, "forward", function)).parameters.values()
            formals = [x.name for x in formals if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
            args, keywords = call.args, call.keywords
            for index, name in enumerate(formals):
                hole = ast.Name("?")
                if index < len(args):
                    call.args = [*args[:index], hole, *args[index + 1 :]]
                else:
                    call.keywords = [*(x for x in keywords if x.arg != name), ast.keyword(name, hole)]
                template = ast.unparse(outer)
                for value in VALUES.strip().replace("\n", ";").split(";"):
                    yield template.replace("?", value.strip())
                call.args, call.keywords = args, keywords


def model_of(source, opset, n):
    """The call's model, or None where it has weights too large to fill."""
    with oxtrace.trace(opset=opset) as g:
        size = g.output("size", g.input("n", np.float32, [n])).shape[0]
        for index, result in enumerate(leaves(eval(source, namespace(g, size)))):
            if isinstance(result, oxtrace.Tensor):
                g.output(f"y{index}", result)
    weights = names_of(g).keys
    if sum(weight.numel() for weight in weights.values()) > 10**6:
        return None
    g.load_state_dict({key: np.ones(weight.shape, weight.dtype) for key, weight in weights.items()})
    return g.to_proto()


def outcome(source, opset, n):
    signal.setitimer(signal.ITIMER_VIRTUAL, 1)
    try:
        model = model_of(source, opset, n)
        if model is None or "unranked" in source:  # the checker wants the rank of each input and output
            return "unchecked"
        onnx.checker.check_model(model, full_check=True)
    except oxtrace.TraceError:
        return "refused"
    except Exception as error:
        print(source, (opset, n), f"{type(error).__name__}: {' '.join(str(error).split())[:200]}", sep="\t")
        return "faulty"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "valid"


def too_slow(*_):
    raise TimeoutError("more than a second")


def main(share="1", seed="0"):
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    signal.signal(signal.SIGVTALRM, too_slow)
    chance, counts = random.Random(seed), collections.Counter()
    for source in CALLS:
        assert outcome(source, *RUNS[-1]) == "valid", source
        for call in spoiled(source):
            if chance.random() < float(share):
                counts[outcome(call, *chance.choice(RUNS))] += 1
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
