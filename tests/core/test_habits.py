"""Spellings from PyTorch and Keras fail as Python would have them fail, and the error gives ours."""

import copy
import importlib
import pickle
import re
import warnings
from collections import UserDict, UserList, deque
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import minirnn as mr
from minirnn import habits, layers, ops, train


@pytest.fixture
def names():
    linear = layers.Linear(2, 3)
    return {
        "__name__": "mine",
        "mr": mr,
        "np": np,
        "x": mr.Tensor(np.ones((3, 4, 2)), True),
        "linear": linear,
        "embedding": layers.Embedding(3, 2),
        "gru": layers.GRU(2, 5),
        "adam": train.Adam(linear.parameters()),
    }


@pytest.mark.parametrize(
    ("code", "error", "ours"),
    [
        ("mr.layers.LSTM(2, 3, batch_first=True)", TypeError, "time_major=True"),
        ("mr.layers.LSTM(128)", TypeError, "both an input_size and a hidden_size"),
        ("mr.layers.LSTM(2, 3, 2)", TypeError, "num_layers=2"),
        ("mr.layers.Embedding(3, 2, padding_idx=0)", TypeError, "mask="),
        ("mr.train.Adam([x], betas=(0.9, 0.99))", TypeError, "beta1 and beta2"),
        ("mr.train.Adam(learning_rate=0.1)", TypeError, "lr="),
        ("mr.train.Adam([{'params': [x]}])", TypeError, "no parameter groups"),
        ("mr.ops.cross_entropy(x, 0, ignore_index=0)", TypeError, "mask="),
        ("mr.ops.cross_entropy(x, x)", ValueError, "argmax"),
        ("mr.ops.softmax(x, dim=1)", TypeError, "axis="),
        ("x.sum(dim=1)", TypeError, "axis="),
        ("x.argmax(dim=1)", TypeError, "axis="),
        ("gru(x, training=True)", TypeError, "model.eval()"),
        ("x.size(0)", TypeError, "x.shape[axis]"),
        ("x.size()", TypeError, "x.shape"),
        ("x.transpose(0, 1)", ValueError, "x.swapaxes(0, 1)"),
        ("x.unsqueeze(0)", AttributeError, "expand_dims"),
        ("x.view(-1)", AttributeError, "reshape"),
        ("linear.w.grad_fn", AttributeError, "x.node"),
        ("linear.weight", AttributeError, "transpose of PyTorch's"),
        ("embedding.weight", AttributeError, "layer.w.data"),
        ("gru.fit(x)", AttributeError, "Write the loop"),
        ("mr.layers.Module()(x)", AttributeError, "named forward"),
        ("mr.nn", AttributeError, "mr.layers"),
        ("mr.optim", AttributeError, "mr.train.Adam"),
        ("mr.tensor([1.0])", TypeError, "mr.Tensor(data)"),
        ("mr.tanh", AttributeError, "mr.ops.tanh"),
        ("mr.layers.Dense", AttributeError, "Linear"),
        ("mr.train.AdamW", AttributeError, "weight_decay"),
        ("import minirnn.nn as nn", ModuleNotFoundError, "mr.layers"),
        ("from minirnn import optim", ImportError, "mr.train.Adam"),
        ("from minirnn.layers import Dense", ImportError, "Linear"),
        ("out, h = gru(x)", ValueError, "return_state=True"),
        ("out, h = gru(x[:1])", ValueError, "return_state=True"),
        ("out, (h, c) = gru(x[:2])", ValueError, "return_state=True"),
        ("gru(x, np.zeros((1, 3, 5)))", ValueError, "(h0[0], c0[0]"),
        ("gru(x)[:, -1, :]", IndexError, "return_sequences=True"),
        ("linear(mr.layers.GRUCell(2, 2)(x[0]))", TypeError, "`y, (h,)` for a GRU"),
    ],
)
def test_the_error_gives_our_spelling(names, code, error, ours):
    with pytest.raises(error, match=re.escape(ours)):
        exec(code, names)


def test_every_row_of_the_table_is_reached_and_none_is_an_alias(names):
    x = names["x"]
    objects = {"mr": mr, "Tensor": x, "Module": layers.Module(), "Sequential": layers.Sequential()}
    objects |= {"Optimizer": names["adam"], "Adam": names["adam"], "Dropout": layers.Dropout()}
    objects |= {"LayerNorm": layers.LayerNorm(2), "Recurrent": names["gru"], "RecurrentCell": names["gru"].cells[0]}
    calls = {"forward": names["gru"], "load_state_dict": names["gru"].load_state_dict}
    calls |= {"zero_grad": names["adam"].zero_grad, "backward": x.backward, "to": x.to}
    calls |= {"argmax": x.argmax, "any": x.any, "all": x.all}
    for (owner, spelling), advice in habits.ADVICE.items():
        public = next((vars(p)[owner] for p in (layers, train, ops, mr) if owner in p.__all__), None)
        if spelling.endswith("="):
            if (owner, spelling) in {("RNN", "activation="), ("RNNCell", "activation=")}:
                continue  # these two have it
            sizes = (2, 3) if owner in habits.RECURRENT.split()[2:] else ()
            with pytest.raises(TypeError, match=re.escape(advice)) as caught:
                calls.get(owner, public)(*sizes, **{spelling[:-1]: 1})
            assert str(caught.value).count(advice) == 1
        elif spelling.isidentifier() and owner != "dropout" and (owner, spelling) != ("mr", "tensor"):
            with pytest.raises(AttributeError, match=re.escape(advice)):
                getattr(objects[owner] if owner in objects else public(2, 3), spelling)


def test_the_advice_names_things_that_exist(names):
    names |= {"model": layers.Sequential(), "optimizer": names["adam"]}
    for advice in set(habits.ADVICE.values()):
        for dotted in re.findall(r"\b(?:mr|np|x|model|optimizer)(?:\.\w+)+", advice):
            eval(dotted, names)


def test_python_still_sees_that_the_names_are_missing(names):
    x = names["x"]
    assert not hasattr(x, "view") and not hasattr(mr.Tensor, "view") and not hasattr(mr, "nn")
    assert "view" not in dir(x) and "reshape" in dir(x) and "weight" not in dir(names["linear"])
    assert type(x.size) is int and x.size == 24 and x.size.bit_length() == 5
    with pytest.raises(AttributeError, match=r"^'Module' object has no attribute 'weight'$"):
        _ = layers.Module().weight
    with pytest.raises(ModuleNotFoundError, match=r"^No module named 'minirnn.nothing'$"):
        importlib.import_module("minirnn.nothing")
    assert importlib.import_module("minirnn.tensor").Tensor is mr.Tensor


def test_unpacking_and_copying_still_work(names):
    first, second, third = names["x"]
    _, *rest = names["x"]
    exec(", ".join(f"a{k}" for k in range(300)) + " = mr.Tensor(np.arange(300))", names)
    assert (first.shape, second.shape, third.shape, len(rest), names["a299"].item()) == (*[(4, 2)] * 3, 2, 299)
    model = layers.Sequential(names["linear"], ops.softmax)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin[1] is ops.softmax


def test_an_error_from_inside_a_users_forward_is_left_alone():
    class Model(layers.Module):
        def forward(self, x):
            return (lambda: None)(training=x)

    with pytest.raises(TypeError, match=r"argument 'training'$"):
        Model()(1)


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("linear.trainable = False", "requires_grad = False"),
        ("linear.requires_grad = False", "requires_grad = False"),
        ("type('Mine', (mr.layers.Module,), {})().trainable = False", "Mine never reads .trainable"),
        ("adam.learning_rate = 0", "optimizer.lr"),
        ("adam.betas = 0.5, 0.5", "beta1"),
        ("embedding.weight = mr.layers.Parameter(np.ones((3, 2)))", "layer.w.data"),
        ("gru.w = np.ones((2, 15))", "layer.cells[0].w"),
        ("mr.layers.Dropout().p = 0", "rate"),
        ("linear.w = embedding.w.T", "To tie weights"),
        ("linear.w -= 0.1", "result of Subtract"),
        ("linear.w = np.ones((2, 3))", ".w.data"),
        ("embedding.w = mr.Tensor(np.ones((3, 2)))", ".w.data"),
        ("linear.w.transpose(0, 1)", "swapaxes"),
        ("mr.layers.LSTM(2, 3, dropout=0.2)", "with num_layers=1 it does nothing"),
        ("mr.ops.cross_entropy(mr.ops.softmax(x), np.zeros((3, 4), int))", "output of a softmax"),
        ("mr.ops.binary_cross_entropy(x.sigmoid(), np.ones(x.shape))", "output of a sigmoid"),
    ],
)
def test_code_that_runs_and_misleads_warns_once_at_the_users_line(names, code, told):
    with pytest.warns(mr.MinirnnWarning, match=re.escape(told)) as caught:
        exec(compile(code, "mine.py", "exec"), names)
    assert [(w.filename, w.lineno) for w in caught] == [("mine.py", 1)]


def test_a_weight_scaled_after_it_is_made_is_no_weight():
    class Model(layers.Module):
        def __init__(self):
            self.gain = layers.Parameter(np.ones(2)) * 0.01

    with pytest.warns(mr.MinirnnWarning, match="Model.gain is now the result of Multiply"):
        Model()


def test_a_users_own_names_are_theirs(names):
    class Predicts:
        def predict(self):
            return "mine"

    class Model(layers.Module, Predicts):
        def __init__(self, **options):
            self.weight, self.linear = layers.Parameter(np.ones((2, 3))), layers.Linear(2, 3)
            for name, value in options.items():
                setattr(self, name, value)

        def forward(self, x):
            self.linear.w = ops.dropout(self.weight, 0.5) if self.trainable else self.weight
            return self.linear(x)

    class Scheduled(train.SGD):
        def step(self):
            self.lr = self.learning_rate

    with warnings.catch_warnings(action="error"):
        model = Model(requires_grad=True)
        model.trainable, model.device, model.weight = True, "cpu", layers.Parameter(np.ones((2, 3)))
        model.loss = model(names["x"]).sum()
        Scheduled(model.parameters()).learning_rate = 0.1
        names["linear"].w, names["linear"].b, names["adam"].lr = model.weight, None, 0
        names["embedding"].w = mr.Tensor(np.ones((3, 2)), True)
        with mr.no_grad():
            names["linear"].w -= 1
        names["linear"].w.transpose(1, 0)
    assert model.predict() == "mine" and "weight" in dir(model)


@pytest.mark.parametrize(
    "hold",
    [deque, UserList, lambda xs: UserDict(enumerate(xs)), lambda xs: MappingProxyType(dict(enumerate(xs))), np.array],
)
def test_layers_are_found_in_other_containers_after_the_usual_ones(hold):
    model, shared = layers.Module(), layers.Linear(1, 1, bias=False)
    model.held, model.last = hold([shared, layers.Linear(1, 1, bias=False)]), shared
    assert list(model.state_dict()) == ["last.w", "held.1.w"]
    assert not model.eval().held[1].training


@dataclass
class Holder:
    layer: object


@pytest.mark.parametrize("hold", [lambda layer: {layer}, lambda layer: SimpleNamespace(layer=layer), Holder])
def test_a_layer_that_is_out_of_sight_is_reported(hold):
    model, layer = layers.Module(), layers.Linear(1, 1)
    model.held = hold(layer)
    with pytest.warns(mr.MinirnnWarning, match=r"Linear inside the \w+ at .held won't be trained"):
        assert model.parameters() == []
    model.layer = layer
    with warnings.catch_warnings(action="error"):
        assert len(model.parameters()) == 2
