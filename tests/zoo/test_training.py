"""The zoo's cells in `minirnn train` and `minirnn sample`."""

import json

import numpy as np
import pytest

import minirnn as mr
from minirnn.cli import main
from minirnn.train import CharModel, CharTrainer, checkpoint
from minirnn.train.char_model import ZOO

TEXT = "the café opens at nine.\n" * 20


def test_every_cell_is_offered_under_its_own_name():
    assert {name.lower(): getattr(mr.zoo, name) for name in mr.zoo.__all__} == ZOO


@pytest.mark.parametrize("cell", mr.zoo.__all__)
def test_it_trains_resumes_exactly_and_samples(cell, tmp_path, monkeypatch, capsys):
    """With the extra `fast`, the command fuses the cells that can be fused, and has to leave the others alone."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_bytes(TEXT.encode())

    def train(out, steps, *options):
        assert main(["train", "text", "--out", out, "--steps", str(steps), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["val_loss"]

    options = ["--cell", cell, "--hidden", "16", "--batch", "4", "--window", "12", "--lr", "0.02"]
    early = train("stopped", 1, *options)
    assert train("stopped", 30, "--resume") == train("straight", 30, *options) < early / 2
    stopped, straight = (CharModel.load(name).state_dict() for name in ("stopped", "straight"))
    np.testing.assert_equal(stopped, straight)
    assert main(["sample", "stopped", "--prompt", "the caf", "--length", "3", "--temperature", "0"]) == 0
    assert capsys.readouterr().out.startswith("the café ")


@pytest.mark.parametrize("cell", ZOO)
def test_it_trains_on_the_gpu_as_on_the_cpu(cell, gpu):
    def losses(device):
        mr.manual_seed(0)
        trainer = CharTrainer(TEXT, cell=cell, hidden_size=8, batch_size=2, window=4, device=device)
        return [trainer.step() for _ in range(3)]

    np.testing.assert_allclose(losses(gpu), losses("cpu"), rtol=1e-4)


@pytest.mark.parametrize(
    ("claim", "message"),
    [({"hidden_size": 10**9}, "damaged"), ({"cell": "slstm"}, "damaged"), ({"cell": "mlstm"}, "knows only")],
)
def test_a_checkpoint_whose_settings_dont_fit_its_weights(claim, message, tmp_path):
    model = CharModel(TEXT, 4, cell="mingru")
    checkpoint.save(tmp_path / "model", model, extra={"char_model": model.settings() | claim})
    with pytest.raises(ValueError, match=message):
        CharModel.load(tmp_path / "model")
