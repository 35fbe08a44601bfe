"""Seeded random models, made of the ops that clean-up rewrites. They are written with onnx's own helpers."""

import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

NUMBERS = [0.0, -0.0, 1.0, 1.0, -1.0, 0.5, 2.0]
CASTS = [np.float32, np.float64, np.float16, np.int64, np.int32, np.int8, np.bool_]


class Builder:
    """Each value is a name with an example of it, in which `n` is 2 and `m` is 3."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([13, 15, 18, 21])
        self.nodes, self.weights, self.shapes = [], [], {}
        choices = [["n", 4], ["n", "m", 4], ["n", 1, "m"], [2, 3, 4], ["m"], ["n", "m"]]
        self.inputs = {name: self.random.choice(choices) for name in ("x", "z")}
        self.values = list(self.inputs)
        for name, shape in self.inputs.items():
            self.shapes[name] = tuple({"n": 2, "m": 3}.get(size, size) for size in shape)

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        self.shapes[self.weights[-1].name] = np.shape(array)
        return self.weights[-1].name

    def ints(self, *items):
        return self.constant(np.array(items, np.int64))

    def node(self, op_type, *inputs, shape=None, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        self.shapes[name] = self.shapes[inputs[0]] if shape is None else tuple(shape)
        return name

    def pick(self):
        return self.random.choice(self.values[-2:] if self.random.random() < 0.7 else self.values)

    def size(self, x, axis):
        """As a vector of one element, in one of the ways that exporters have."""
        shape = self.node("Shape", x)
        if self.random.random() < 0.5:
            return self.node("Slice", shape, self.ints(axis), self.ints(axis + 1))
        return self.node("Unsqueeze", self.node("Gather", shape, self.constant(axis)), self.ints(0))

    def reshape(self, x):
        shape = self.shapes[x]
        sizes = [(self.size(x, axis), size) for axis, size in enumerate(shape)]
        if self.random.random() < 0.3:
            self.random.shuffle(sizes)
        at = self.random.randrange(len(sizes))
        if len(sizes) > 1 and self.random.random() < 0.5:
            (a, first), (b, second) = sizes[at - 1], sizes[at]
            sizes[at] = self.node("Mul", a, b), first * second
            del sizes[at - 1]
        elif self.random.random() < 0.5:
            sizes.insert(at, (self.ints(1), 1))
        if has_open_size := self.random.random() < 0.4:
            at = self.random.randrange(len(sizes))
            sizes[at] = self.ints(-1), sizes[at][1]
        # ONNX leaves a -1 beside an allowed 0 undefined.
        allows = {"allowzero": self.random.randrange(2)} if self.opset > 13 and not has_open_size else {}
        target = self.node("Concat", *(name for name, _ in sizes), axis=0)
        return self.node("Reshape", x, target, shape=[size for _, size in sizes], **allows)

    def transpose(self, x):
        order = self.random.sample(range(len(self.shapes[x])), len(self.shapes[x]))
        return self.node("Transpose", x, perm=order, shape=[self.shapes[x][i] for i in order])

    def unsqueeze(self, x):
        shape, axis = self.shapes[x], self.random.randint(0, len(self.shapes[x]))
        return self.node("Unsqueeze", x, self.ints(axis), shape=(*shape[:axis], 1, *shape[axis:]))

    def squeeze(self, x):
        shape = self.shapes[x]
        if 1 not in shape or len(shape) == 1:
            return self.node("Flatten", x, shape=(shape[0], int(np.prod(shape[1:]))))
        axis = shape.index(1)
        return self.node("Squeeze", x, self.ints(axis), shape=shape[:axis] + shape[axis + 1 :])

    def casts(self, x):
        for dtype in [*self.random.choices(CASTS, k=self.random.randrange(3)), np.float32]:
            x = self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return x

    def unary(self, x):
        return self.node(self.random.choice(["Neg", "Relu", "Abs", "Identity", "Floor", "Dropout"]), x)

    def binary(self, x):
        other = (
            self.pick()
            if self.random.random() < 0.5
            else self.constant(np.float32(self.random.choice(NUMBERS)))
        )
        try:
            shape = np.broadcast_shapes(self.shapes[x], self.shapes[other])
        except ValueError:
            return x
        if self.shapes[other] and self.random.random() < 0.4:
            x = self.node("Expand", x, self.node("Shape", other))
        return self.node(
            self.random.choice(["Add", "Sub", "Mul"]), *self.random.sample([x, other], 2), shape=shape
        )

    def slice(self, x):
        shape = list(self.shapes[x])
        axis = self.random.randrange(len(shape))
        start, end, step = self.random.choice(
            [(0, 2**62, 1), (0, None, 1), (-1, -(2**62), -1), (0, 2, 1), (-1, 9, 1)]
        )
        shape[axis] = len(range(shape[axis])[start:end:step])
        end = self.size(x, axis) if end is None else self.ints(end)
        return self.node("Slice", x, self.ints(start), end, self.ints(axis), self.ints(step), shape=shape)

    def concat(self, x):
        shape, count = list(self.shapes[x]), self.random.randint(1, 2)
        axis = self.random.randrange(len(shape))
        shape[axis] *= count
        return self.node("Concat", *[x] * count, axis=axis, shape=shape)

    def weight(self, x):
        return self.constant(self.rng.integers(-8, 8, self.shapes[x]).astype(np.float32) / 4)

    def measure(self, x):
        size = self.size(self.pick(), 0)
        return self.node("Add", x, self.node("Cast", size, to=onnx.TensorProto.FLOAT))


STEPS = ["reshape", "reshape", "transpose", "unsqueeze", "squeeze", "casts", "unary", "binary", "binary"]
STEPS += ["slice", "concat", "weight", "measure"]


def in_branch(b, first, results):
    """Moves the nodes from `first` on into an If that is always taken, though nothing shows it."""
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    taken = helper.make_graph(b.nodes[first:], "taken", [], outputs)
    copies = [helper.make_node("Identity", ["x"], [f"other_{name}"]) for name in results]
    other = helper.make_graph(
        copies, "other", [], [helper.make_empty_tensor_value_info(n.output[0]) for n in copies]
    )
    b.nodes[first:] = [
        helper.make_node("ReduceSumSquare", ["z"], ["squares"], keepdims=0),
        helper.make_node("Greater", ["squares", b.constant(np.float32(-1))], ["always"]),
        helper.make_node(
            "If", ["always"], [f"if_{name}" for name in results], then_branch=taken, else_branch=other
        ),
    ]
    b.shapes |= {f"if_{name}": b.shapes[name] for name in results}
    return b.nodes[-1].output


def random_model(seed, steps=12):
    b = Builder(seed)
    for _ in range(steps):
        value = getattr(b, b.random.choice(STEPS))(b.pick())
        b.values.append(value if len(b.shapes[value]) < 6 else b.values[0])
    results = {b.node("Neg", value) for value in (b.values[-1], b.pick())}
    if seed % 4 == 0:
        results = in_branch(b, b.random.randint(0, len(b.nodes) - 2), sorted(results))
    graph = helper.make_graph(
        b.nodes,
        "random",
        [helper.make_tensor_value_info(name, 1, shape) for name, shape in b.inputs.items()],
        [helper.make_tensor_value_info(name, 1, [None] * len(b.shapes[name])) for name in sorted(results)],
        b.weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", b.opset)], ir_version=10)


def loose_feeds(model, seed):
    """Usual sizes, then any from 0 to 3, chosen for each input alone, whatever their names."""
    generator = np.random.default_rng(seed)
    for attempt in range(12):
        feeds, sizes = {}, {"n": 2, "m": 3}
        for value in model.graph.input:
            if attempt and (attempt % 3 == 0 or not feeds):
                sizes = {name: generator.integers(4) for name in "nm"}
            shape = [sizes.get(d.dim_param, d.dim_value) for d in value.type.tensor_type.shape.dim]
            feeds[value.name] = generator.choice(np.float32([-0.0, 0, 1, -1.5, 2.25, 7]), shape)
        yield feeds
