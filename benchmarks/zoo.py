"""Trains the character model of `minirnn train` with each cell, and prints the table in docs/zoo.md.

    python benchmarks/zoo.py tinyshakespeare.txt

The text is data/tinyshakespeare/input.txt in Andrej Karpathy's char-rnn repository (1,115,394 characters).
Every cell takes the plain path, on one thread. It fails if a cell does no better than counting pairs of characters.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import minirnn as mr
from minirnn.train.char_model import CELLS, ZOO


def loss_of_pair_counts(text: str) -> float:
    """The validation loss of a model that sees only the previous character, with 0.1 added to each count."""
    vocabulary = mr.train.Vocabulary(text)
    ids, cut = np.asarray(vocabulary.encode(text)), len(text) - len(text) // 10
    counts = np.full((len(vocabulary), len(vocabulary)), 0.1)
    np.add.at(counts, (ids[: cut - 1], ids[1:cut]), 1)
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    return float(-np.log(probabilities[ids[cut:-1], ids[cut + 1 :]]).mean())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="the Tiny Shakespeare file")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=["lstm", "gru", *ZOO])
    args = parser.parse_args()
    if not args.text.is_file():
        parser.error(f"{args.text} is not a file")
    text = mr.train.read_text(args.text)

    baseline, losses = loss_of_pair_counts(text), []
    print("| `--cell` | Validation loss | Parameters in the cell | CPU ms a step |\n|---|---|---|---|")
    for cell in args.cells:
        mr.manual_seed(0)
        trainer, began = mr.train.CharTrainer(text, cell=cell), time.process_time()
        for _ in range(args.steps):
            trainer.step()
        milliseconds = 1000 * (time.process_time() - began) / args.steps
        parameters = sum(p.size for p in trainer.model.recurrent.parameters())
        losses.append(trainer.validate())
        print(f"| `{cell}` | {losses[-1]:.3f} | {parameters:,} | {milliseconds:.0f} |", flush=True)
    print(f"\nCounting pairs of characters gives {baseline:.3f}.")
    return 0 if max(losses) < baseline else 1


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
