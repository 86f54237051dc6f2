"""Load three trained models into minirnn layers, and check what they compute. Needs the peers extra.

    python scripts/check_real_models.py FOLDER

FOLDER/g2p_en holds checkpoint20.npz, from Kyubyong Park and Jongseok Kim's g2p (Kyubyong/g2p), and vocab.json, with
that program's lists "graphemes" and "phonemes". FOLDER/dtln holds model.h5, from Nils Westhausen's breizhn/DTLN.
FOLDER/silero holds silero_vad_16k.safetensors, from the Silero Team's snakers4/silero-vad. It is optional.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import minirnn as mr
from minirnn.extras import require

WORD, PRONUNCIATION = "activationist", "AE2 K T IH0 V EY1 SH AH0 N IH0 S T"
TOLERANCE = {"float64": 1e-9, "float32": 2e-5}


def pronounce(folder: Path, word: str) -> str:
    """Encode the letters with one GRU, and decode phonemes greedily with another."""
    vocabulary = json.loads((folder / "vocab.json").read_text(encoding="utf-8"))
    letters, phonemes = vocabulary["graphemes"], vocabulary["phonemes"]
    with np.load(folder / "checkpoint20.npz", allow_pickle=False) as file:
        stored = dict(file)
    names = {"weight_ih_l0": "w_ih", "weight_hh_l0": "w_hh", "bias_ih_l0": "b_ih", "bias_hh_l0": "b_hh"}
    encoder, decoder = (
        mr.interop.from_torch({k: stored[f"{part}_{name}"] for k, name in names.items()}, return_sequences=False)
        for part in ("enc", "dec")
    )
    h = encoder(stored["enc_emb"][[[letters.index(letter)] for letter in [*word, "</s>"]]])
    spoken = ["<s>"]
    while spoken[-1] != "</s>" and len(spoken) < 50:
        h = decoder(stored["dec_emb"][[[phonemes.index(spoken[-1])]]], [h])
        spoken.append(phonemes[int((h @ stored["fc_w"].T + stored["fc_b"]).argmax())])
    return " ".join(spoken[1:-1])


def difference_from_keras(path: Path, name: str, dtype: str) -> float:
    """Keras reads the file for itself, so the two sides share no code."""
    keras = require("tf_keras", "peers", "This check")
    ours = mr.interop.from_keras(path, name=name, dtype=dtype)
    x = np.random.default_rng(0).standard_normal((4, 50, ours.input_size)).astype(dtype)
    theirs = keras.layers.LSTM(ours.hidden_size, return_sequences=True, name=name, dtype=dtype)
    keras.Sequential([keras.Input(x.shape[1:], dtype=dtype), theirs]).load_weights(path, by_name=True)
    return float(np.abs(ours(x).numpy() - theirs(x).numpy()).max())


def difference_from_torch(path: Path, dtype: str) -> float:
    """PyTorch reads the file for itself too, and runs its LSTMCell one step at a time."""
    torch = require("torch", "peers", "This check")
    stored = require("safetensors.torch", "peers", "This check").load_file(path)
    ours = mr.interop.from_torch(path, dtype=dtype)
    cell = torch.nn.LSTMCell(ours.input_size, ours.hidden_size, dtype=getattr(torch, dtype))
    cell.load_state_dict({name: stored[f"lstm_cell.{name}"] for name in cell.state_dict()})
    x = np.random.default_rng(0).standard_normal((50, 4, ours.input_size)).astype(dtype)
    state, theirs = None, []
    for x_t in torch.from_numpy(x):
        state = cell(x_t, state)
        theirs.append(state[0].detach().numpy())
    return float(np.abs(ours(x).numpy() - theirs).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for file in ("g2p_en/checkpoint20.npz", "g2p_en/vocab.json", "dtln/model.h5"):
        if not (folder / file).is_file():
            parser.error(f"{folder / file} is missing")

    spoken = pronounce(folder / "g2p_en", WORD)
    print(f"g2p: {WORD} is {spoken}")
    passed = spoken == PRONUNCIATION
    for name in ("lstm", "lstm_1", "lstm_2", "lstm_3"):
        for dtype, tolerance in TOLERANCE.items():
            difference = difference_from_keras(folder / "dtln" / "model.h5", name, dtype)
            print(f"DTLN: {name} differs from Keras by {difference:.1e} in {dtype} (at most {tolerance:.0e})")
            passed &= difference <= tolerance
    if (silero := folder / "silero" / "silero_vad_16k.safetensors").is_file():
        for dtype, tolerance in TOLERANCE.items():
            difference = difference_from_torch(silero, dtype)
            print(f"Silero VAD: differs from PyTorch by {difference:.1e} in {dtype} (at most {tolerance:.0e})")
            passed &= difference <= tolerance
    else:
        print(f"Silero VAD: not checked, since {silero} is missing")
    raise SystemExit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
