"""Load the programs, and get their losses and gradients without any of minirnn's checkers."""

import itertools
import sys
import types
from pathlib import Path

import numpy as np

import minirnn as mr

PROGRAMS = {path.stem: path for path in sorted((Path(__file__).parent / "programs").glob("*.py"))}
_serial = itertools.count()


def load(path):
    """A fresh module from this file, so that no test sees another's globals."""
    module = types.ModuleType(f"learner_{next(_serial)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(Path(path).read_text("utf-8"), str(path), "exec"), vars(module))
    return module


def upstream(output):
    return np.random.default_rng(0).normal(size=output.shape).astype(output.dtype)


# Each function below takes (module, target, args), and returns the arrays that have gradients and a function that
# gives (loss, gradients) for whatever those arrays hold when it is called.


def char_rnn(module, function, args):
    def run():
        loss, *gradients, _ = function(*args)
        return loss, gradients

    return [module.Wxh, module.Whh, module.Why, module.bh, module.by], run


def lstm_pair(module, pair, args):
    def run():
        output, cache = pair[0](*args)
        return np.sum(output * upstream(output)), pair[1](upstream(output), cache)

    return args, run


def gru_object(module, net, args):
    names = ["Uz", "Ur", "Un", "Wz", "Wr", "Wn"]

    def run():
        loss, _ = both_passes(net, args)
        return loss, [getattr(net, f"d{name}") for name in names]

    return [getattr(net, name) for name in names], run


def updating_lstm(module, net, args):
    weights = {name: getattr(net, name) for name in ["Wf", "Wg", "Wo", "bf"]}

    def run():
        vars(net).update({name: weight.copy() for name, weight in weights.items()})
        loss, dseq = both_passes(net, args)
        return loss, [dseq, *((weight - getattr(net, name)) / net.rate for name, weight in weights.items())]

    return [*args, *weights.values()], run


def relu_net(module, function, args):
    def run():
        loss, gradients = function(*args)
        return loss, [gradients[f"d{name}"] for name in args[0]]

    return list(args[0].values()), run


def leaky_op(module, op, args):
    return args, lambda: both_passes(op, args)


def peephole_cell(module, cell, args):
    rng = np.random.default_rng(7)
    arrays = [rng.normal(0, 0.7, shape) for shape in [(2, 4, 2), (2, 3), (2, 3), (2, 9), (3, 9), (9,), (1, 3)]]

    def run():
        x, h0, c0, w, u, b, vectors = tensors = [mr.Tensor(array, True, dtype="float64") for array in arrays]
        output = mr.ops.scan(cell, x, [h0, c0], w, u, b, vectors=vectors)[0]
        doutput = upstream(output.numpy())
        return np.sum(output.numpy() * doutput), [d.numpy() for d in mr.grad([output], tensors, [doutput])]

    return arrays, run


def both_passes(net, args):
    output = net.forward(*args)
    return np.sum(output * upstream(output)), net.backward(upstream(output))


ADAPTERS = {f.__name__: f for f in (char_rnn, lstm_pair, gru_object, updating_lstm, relu_net, leaky_op, peephole_cell)}


def problem(name, path=None, **sizes):
    """(arrays, run) for the program called `name`, or for the edited copy of it at `path`."""
    module = load(path or PROGRAMS[name])
    return ADAPTERS[name](module, *module.case(**sizes))


def finite_differences(array, run, step=1e-6):
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        middle = array[index]
        array[index] = middle + step
        above, _ = run()
        array[index] = middle - step
        below, _ = run()
        array[index] = middle
        gradient[index] = (above - below) / (2 * step)
    return gradient
