"""The LSTM of mr.zoo.LayerNormLSTM, as the Python loop that PyTorch needs."""

import torch
from torch.nn.functional import layer_norm

from minirnn.zoo.layer_norm_lstm import EPSILON


class TorchLayerNormLSTM(torch.nn.Module):
    """It takes its weights from one of our layers. x w and its normalisation are taken out of the loop."""

    def __init__(self, layer):
        super().__init__()
        weights = (torch.nn.Parameter(torch.tensor(p.numpy())) for p in layer.parameters())
        self.w, self.u, self.b, self.vectors = weights

    def forward(self, x):
        B, H = x.shape[1], len(self.u)
        gain_p, gain_q, gain_c, shift, shift_c = (part.flatten() for part in self.vectors.split([4, 4, 1, 4, 1]))
        h, c, outputs = torch.zeros(B, H), torch.zeros(B, H), []
        for p in layer_norm(x @ self.w + self.b, [4 * H], gain_p, shift, EPSILON):
            a_i, a_f, a_g, a_o = (p + layer_norm(h @ self.u, [4 * H], gain_q, None, EPSILON)).chunk(4, 1)
            c = a_f.sigmoid() * c + a_i.sigmoid() * a_g.tanh()
            h = a_o.sigmoid() * layer_norm(c, [H], gain_c, shift_c, EPSILON).tanh()
            outputs.append(h)
        return torch.stack(outputs), (h, c)
