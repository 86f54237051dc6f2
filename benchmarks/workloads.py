"""Three jobs beside PyTorch on the CPU: a cell that it has no kernel for, decoding, and a whole training step."""

import argparse
import itertools
from contextlib import nullcontext

import numpy as np
import torch
from layer_norm import TorchLayerNormLSTM
from speed import batch, ours, pytorch
from timing import check_agreement, print_heading, print_times, race

import minirnn as mr

WAYS = {"fused": mr.fused, "plain": nullcontext}


def layer_norm(T, B, I, H):
    layer = mr.layers.Recurrent(mr.zoo.LayerNormLSTM(), I, H, return_sequences=True, time_major=True)

    def contestants(steps):
        x, dy, _ = batch((steps, B, I, H), ragged=False)
        runs = {name: ours(layer, x, dy, None, how, "cpu") for name, how in WAYS.items()}
        return {"PyTorch": pytorch(TorchLayerNormLSTM(layer), x, dy, None, "cpu"), **runs}

    check_agreement(contestants(5), atol=1e-3)  # over many steps, normalising magnifies rounding errors
    return contestants(T)


def decoding(I, H, steps=100):
    """One row, and one call for each step, with no graph. PyTorch has LSTMCell for that."""
    module, cell = torch.nn.LSTM(I, H), torch.nn.LSTMCell(I, H)
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in module.state_dict().items()})
    layer = mr.layers.LSTM(I, H, stateful=True)
    layer.load_state_dict(mr.interop.from_torch(module).state_dict())
    x = np.random.default_rng(0).standard_normal((steps, 1, 1, I), np.float32)
    our_inputs, their_inputs = [mr.Tensor(x_t) for x_t in x], list(torch.tensor(x[:, 0]))

    def theirs():
        state = None
        with torch.no_grad():
            for x_t in their_inputs:
                state = cell(x_t, state)
        return state[0]

    def decode(how):
        layer.reset_state()
        with mr.no_grad(), how():
            for x_t in our_inputs:
                h = layer(x_t)
        return h.numpy()

    runs = {"PyTorch": theirs, "fused": lambda: decode(mr.fused), "plain": lambda: decode(nullcontext)}
    check_agreement(runs)
    return runs


def pytorch_trainer(model, text, B, T):
    """What CharTrainer.step does, in PyTorch, starting from the weights of `model`."""
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(model.embedding.w.numpy()), freeze=False)
    stateless = mr.layers.LSTM(embedding.embedding_dim, model.hidden_size, return_sequences=True)
    stateless.load_state_dict(model.recurrent.state_dict())
    lstm, readout = mr.interop.to_torch(stateless), torch.nn.Linear(*model.readout.w.shape)
    weights = {"weight": model.readout.w.numpy().T, "bias": model.readout.b.numpy()}
    readout.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    lstm.bias_hh_l0.requires_grad_(False)  # our LSTM has one bias
    parameters = [p for module in (embedding, lstm, readout) for p in module.parameters() if p.requires_grad]
    optimizer = torch.optim.Adam(parameters, 5e-3)

    ids = torch.tensor(model.vocabulary.encode(text), dtype=torch.long)
    used = (len(text) - len(text) // 10 - 1) // B * B
    inputs, targets = ids[:used].view(B, -1), ids[1 : used + 1].view(B, -1)
    starts, state = itertools.cycle(range(0, used // B, T)), None

    def step():
        nonlocal state
        start = next(starts)
        optimizer.zero_grad()
        y, state = lstm(embedding(inputs[:, start : start + T]), state if start else None)
        loss = torch.nn.functional.cross_entropy(readout(y).flatten(0, 1), targets[:, start : start + T].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        state = tuple(part.detach() for part in state)
        return np.float32(loss.item())

    return step


def training_step(T, B, H):
    """The step of `minirnn train`: embedding, LSTM, read-out, loss, backward, clipping and Adam, on 65 characters."""
    text = "".join(map(chr, np.random.default_rng(0).integers(48, 48 + 65, 1_000_000)))

    def new_trainer():
        mr.manual_seed(0)
        return mr.train.CharTrainer(text, hidden_size=H, batch_size=B, window=T)

    def stepper(trainer, how):
        def step():
            with how():
                return np.float32(trainer.step())

        return step

    runs = {"PyTorch": pytorch_trainer(new_trainer().model, text, B, T)}
    runs |= {name: stepper(new_trainer(), how) for name, how in WAYS.items()}
    for _ in range(3):  # the later losses agree only if the updates did
        check_agreement(runs)
    return runs


JOBS = {
    "layer-norm": (
        "Layer-norm LSTM: T, B, I, H",
        layer_norm,
        [(50, 32, 32, 64), (100, 32, 64, 128), (100, 64, 128, 256)],
    ),
    "decoding": ("Decoding 100 steps of one row: I, H", decoding, [(64, 128), (64, 256)]),
    "training": ("A training step of the character model: T, B, H", training_step, [(64, 32, 128), (64, 32, 256)]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--job", choices=JOBS, action="append")
    args = parser.parse_args()
    mr.manual_seed(0)
    torch.manual_seed(0)
    for job in args.job or JOBS:
        title, contestants, shapes = JOBS[job]
        print_heading(title, "PyTorch, ms", *WAYS)
        for shape in shapes:
            print_times(str(shape)[1:-1], race(contestants(*shape), args.rounds))


if __name__ == "__main__":
    main()
