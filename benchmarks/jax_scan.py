"""The same LSTM and GRU in JAX, as a compiled `lax.scan`."""

import jax
import jax.numpy as jnp
import numpy as np


def with_jax(layer, x, dy, lengths):
    (T, B, _), H = x.shape, layer.hidden_size
    valid = np.arange(T)[:, None, None] < np.array(lengths or [T] * B)[:, None]

    def forward(x, w, u, b):
        def step(state, inputs):
            (h, c), (p, m) = state, inputs
            if b.ndim == 1:
                i, f, g, o = jnp.split(p + h @ u + b, 4, axis=1)
                c_new = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
                h_new = jax.nn.sigmoid(o) * jnp.tanh(c_new)
            else:
                (pz, pr, pn), (qz, qr, qn) = jnp.split(p + b[0], 3, axis=1), jnp.split(h @ u + b[1], 3, axis=1)
                z = jax.nn.sigmoid(pz + qz)
                h_new, c_new = z * h + (1 - z) * jnp.tanh(pn + jax.nn.sigmoid(pr + qr) * qn), c
            if lengths is None:
                return (h_new, c_new), h_new
            return (jnp.where(m, h_new, h), jnp.where(m, c_new, c)), jnp.where(m, h_new, 0)

        return jax.lax.scan(step, (jnp.zeros((B, H)),) * 2, (x @ w, valid))[1]

    gradients = jax.jit(lambda dy, *arguments: jax.vjp(forward, *arguments)[1](dy))
    arguments = [jnp.asarray(a) for a in (dy, x, *layer.state_dict().values())]
    return lambda: jax.block_until_ready(gradients(*arguments))[0]
