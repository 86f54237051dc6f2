"""A feed-forward net with ReLU and a skip connection. A dict of parameters, one-hot labels and a mean loss."""

import numpy as np


def cost(params, X, Y, decay=0.1):
    m = X.shape[0]
    Z1 = X @ params["W1"] + params["b1"]
    A1 = np.maximum(0, Z1)
    A2 = np.tanh(A1 @ params["W2"]) + A1
    logits = A2 @ params["W3"] + params["b3"]
    E = np.exp(logits - logits.max(axis=1, keepdims=True))
    P = E / E.sum(axis=1, keepdims=True)
    J = -np.sum(Y * np.log(P)) / m + 0.5 * decay * np.sum(params["W3"] ** 2)

    # backward
    grads = {}
    dlogits = (P - Y) / m
    grads["dW3"] = A2.T @ dlogits + decay * params["W3"]
    grads["db3"] = dlogits.sum(axis=0)
    dA2 = dlogits @ params["W3"].T
    dZ2 = dA2 * (1 - (A2 - A1) ** 2)
    grads["dW2"] = A1.T @ dZ2
    dA1 = dZ2 @ params["W2"].T + dA2
    dZ1 = dA1 * (Z1 > 0)
    grads["dW1"] = X.T @ dZ1
    grads["db1"] = dZ1.sum(axis=0)
    return J, grads


def case(T=4, H=3, dtype="float64", I=2, classes=3):
    """There is no time here, so T is the number of examples."""
    rng = np.random.default_rng(5)
    shapes = {"W1": (I, H), "b1": (H,), "W2": (H, H), "W3": (H, classes), "b3": (classes,)}
    params = {name: rng.normal(0, H**-0.5, shape).astype(dtype) for name, shape in shapes.items()}
    X, Y = rng.normal(size=(T, I)).astype(dtype), np.eye(classes, dtype=dtype)[rng.integers(classes, size=T)]
    return cost, (params, X, Y)
