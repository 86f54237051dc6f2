"""The two PyTorch modules that an exported Sequential needs, and torch.nn lacks. They use nothing of minirnn's."""

from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Recurrent(torch.nn.Module):  # type: ignore[misc]
    """Runs `rnn`, and returns y alone, so that another module can follow it."""

    def __init__(self, rnn: Any, return_sequences: bool, zero_output_for_mask: bool) -> None:
        super().__init__()
        self.rnn, self.return_sequences, self.zero_output_for_mask = rnn, return_sequences, zero_output_for_mask

    def forward(self, x: Any, lengths: Any = None) -> Any:
        batch_first = self.rnn.batch_first
        time_axis = 1 if batch_first else 0
        if lengths is None:
            y, state = self.rnn(x)
        else:
            packed, state = self.rnn(pack_padded_sequence(x, lengths.cpu(), batch_first, enforce_sorted=False))
            y, _ = pad_packed_sequence(packed, batch_first, total_length=x.shape[time_axis])
        h = state[0] if isinstance(state, tuple) else state  # (LD, B, H)

        if self.rnn.bidirectional:
            return y if self.return_sequences else torch.cat([h[-2], h[-1]], dim=-1)
        if lengths is not None and not self.zero_output_for_mask:  # padding repeats the last valid output
            y = torch.where(_valid(y, lengths, batch_first), y, h[-1].unsqueeze(time_axis))
        return y if self.return_sequences else y.select(time_axis, -1)


class Sequential(torch.nn.Sequential):  # type: ignore[misc]
    """Given `lengths`, it zeroes the padding and hands them to each recurrent module."""

    def forward(self, x: Any, lengths: Any = None) -> Any:
        batch_first = all(part.rnn.batch_first for part in self.modules() if isinstance(part, Recurrent))
        if lengths is not None:
            lengths = torch.as_tensor(lengths, device=x.device)
            x = x.masked_fill(~_valid(x, lengths, batch_first), 0)
        for part in self:
            x = part(x, lengths) if isinstance(part, Recurrent | Sequential) else part(x)
            if isinstance(part, Recurrent) and not part.return_sequences:
                lengths = None
            if isinstance(part, torch.nn.Embedding) and lengths is not None:
                x = x.masked_fill(~_valid(x, lengths, batch_first), 0)
        return x


def _valid(x: Any, lengths: Any, batch_first: bool) -> Any:
    """Return a mask that is false at padding, and broadcasts against x."""
    B, T = x.shape[:2] if batch_first else reversed(x.shape[:2])
    if lengths.shape != (B,) or lengths.min() < 1 or lengths.max() > T:
        raise ValueError(f"lengths is {lengths.tolist()}, expected {B} numbers from 1 to {T}.")
    mask = torch.arange(T, device=x.device) < lengths[:, None]
    if not batch_first:
        mask = mask.T
    return mask.reshape(*mask.shape, *[1] * (x.ndim - 2))
