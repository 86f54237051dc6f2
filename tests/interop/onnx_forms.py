"""Graphs in the forms that exporters write, built node by node. Most are tf2onnx 1.17's, for Keras's layers."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.interop.common import H, I, draw

END = 2**31 - 1


class Builder:
    """`g.Squeeze(y, [1])` adds a node and returns its output's name. A list or an array becomes a stored tensor."""

    def __init__(self):
        self.nodes, self.stored = [], []

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **attributes):
            name = f"{kind}{len(self.nodes)}"
            names = [f"{name}:{k}" for k in range(outputs)]
            self.nodes.append(helper.make_node(kind, [self.name(x) for x in inputs], names, name, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def name(self, value):
        if isinstance(value, str):
            return value
        self.stored.append(numpy_helper.from_array(np.asarray(value), f"stored{len(self.stored)}"))
        return self.stored[-1].name

    def random(self, *shape):
        return draw(shape, dtype="float32", seed=len(self.stored) + sum(shape))[0]

    def lstm(self, x, D=1, width=I, state=None, lengths="", r=None):
        state = self.zero_state(x, D) if state is None else state
        w, r, b = self.random(D, 4 * H, width), r or self.random(D, 4 * H, H), self.random(D, 8 * H)
        direction = "forward" if D == 1 else "bidirectional"
        return self.LSTM(x, w, r, b, lengths, state, state, hidden_size=H, direction=direction)

    def zero_state(self, x, D):
        batch = self.Slice(self.Cast(self.Shape(x), to=TensorProto.INT32), [1], [2], [0])
        shape = self.Cast(self.Concat(batch, np.int32([H]), axis=0), to=TensorProto.INT64)
        return self.Concat(*[self.Unsqueeze(self.Expand(np.float32(0), shape), [0])] * D, axis=0)

    def swap(self, x):
        return self.Transpose(x, perm=[1, 0, 2])

    def reverse(self, x):
        shape = self.Shape(x)
        lengths = self.Expand(self.Gather(shape, [0]), self.Gather(shape, [1]))
        return self.ReverseSequence(x, lengths, batch_axis=1, time_axis=0)

    def flip(self, x, axis=0):
        return self.Slice(x, [-1], [-END], [axis], [-1])

    def forward(self, x, **options):
        return self.Squeeze(self.lstm(x, **options), [1])

    def halves(self, x, **options):
        y = self.lstm(x, 2, **options)
        return [self.Squeeze(self.Slice(y, [d], [d + 1], [1]), [1]) for d in range(2)]

    def step(self, y, t):
        return self.Squeeze(self.Slice(y, [t], [t + 1 or END], [0]), [0])

    def model(self, y, shape=("batch", "time", I)):
        x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in (("x", shape), (y, None)))
        graph = helper.make_graph(self.nodes, "form", [x], [y], self.stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def built(form, **options):
    return (g := Builder()).model(form(g), **options)


def last_of_both(g):
    ahead, back = g.halves(g.swap("x"))
    return g.Concat(g.step(ahead, -1), g.step(back, 0), axis=1)


def two_way_stack(g):
    lower = g.Concat(*g.halves(g.swap("x")), axis=2)
    return g.swap(g.Concat(*g.halves(lower, width=2 * H), axis=2))


def computed_reshape(g):
    y = g.Transpose(g.lstm("x", 2), perm=[0, 2, 1, 3])
    shape = g.Shape(y)
    width = g.Mul(g.Slice(shape, [2], [3]), g.Slice(shape, [3], [4]))
    return g.Reshape(y, g.Concat(g.Slice(shape, [0], [2]), width, axis=0))


def sliced_weights(g):
    i, f, c, o = (g.Slice(rows, [k * H], [k * H + H], [0]) for rows in [g.name(g.random(4 * H, H))] for k in range(4))
    return g.forward("x", r=g.Unsqueeze(g.Concat(i, o, f, c, axis=0), [0]))


def weight_norm(g):
    v = g.name(g.random(1, 4 * H, H))
    return g.forward("x", r=g.Mul(g.Div(v, g.ReduceL2(v, [2])), g.random(4 * H, 1)))


FORMS = {
    "stack": lambda g: g.swap(g.forward(g.swap(g.swap(g.forward(g.swap("x")))), width=H)),
    "go_backwards": lambda g: g.swap(g.forward(g.reverse(g.swap("x")))),
    "go_backwards, last step": lambda g: g.step(g.forward(g.reverse(g.swap("x"))), -1),
    "concat": lambda g: g.swap(g.Concat(*g.halves(g.swap("x")), axis=2)),
    "sum": lambda g: g.swap(g.Add(*g.halves(g.swap("x")))),
    "mul": lambda g: g.swap(g.Mul(*g.halves(g.swap("x")))),
    "ave": lambda g: g.swap(g.Mul(g.Add(*g.halves(g.swap("x"))), np.float32(0.5))),
    "last step of both directions": last_of_both,
    "two-way stack": two_way_stack,
    # PyTorch's
    "flip, then transpose": lambda g: g.swap(g.forward(g.swap(g.flip("x", 1)))),
    "flip in and out": lambda g: g.flip(g.forward(g.flip("x"))),
    "flip out": lambda g: g.flip(g.forward("x")),
    "flip twice": lambda g: g.forward(g.flip(g.flip("x"))),
    "computed reshape": computed_reshape,
    "sum of chunks": lambda g: g.Add(*g.Split(computed_reshape(g), axis=2, num_outputs=2, outputs=2)),
    "sliced weights": sliced_weights,
    "weight norm": weight_norm,
}
