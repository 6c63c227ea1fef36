"""Loops that generate tokens, and the ends of speech models: durations and inverse STFTs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from devtools.zoo.exports import Feeds, torch_export
from devtools.zoo.exports.torch_export import noise, tokens


class GreedyDecoder(nn.Module):
    """Attends to all tokens so far, and stops once every row has ended."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.keys, self.scores = (
            nn.Embedding(96, 16),
            nn.Linear(16, 16),
            nn.Linear(16, 96),
        )

    def forward(self, words: Tensor) -> Tensor:
        is_done = words[:, 0] < 0
        while words.size(1) < 14 and not bool(is_done.long().sum() == words.size(0)):
            states = self.words(words)
            weights = (self.keys(states[:, -1:]) @ states.transpose(1, 2)).softmax(2)
            word = self.scores((weights @ states).squeeze(1) + states[:, -1]).argmax(1)
            is_done = is_done | (word < 12)
            words = torch.cat([words, word.unsqueeze(1)], 1)
        return words


class BeamDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.step, self.scores = (
            nn.Embedding(96, 16),
            nn.Linear(32, 16),
            nn.Linear(16, 96),
        )

    def forward(self, words: Tensor) -> tuple[Tensor, Tensor]:
        state = self.words(words).mean(1)
        totals = torch.zeros(words.size(0))
        for _ in range(words.size(1)):
            state = self.step(torch.cat([state, self.words(words[:, -1])], 1)).tanh()
            scores = totals.unsqueeze(1) + (8 * self.scores(state)).log_softmax(1)
            totals, best = scores.flatten().topk(3)
            parents = torch.div(best, 96, rounding_mode="floor")
            state = state[parents]
            words = torch.cat([words[parents], (best % 96).unsqueeze(1)], 1)
        return words, totals


class Transducer(nn.Module):
    """The greedy search of an RNN-T, which emits a token for some frames."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.step, self.joint = nn.Embedding(6, 8), nn.Linear(16, 8), nn.Linear(8, 6)

    def forward(self, frames: Tensor) -> Tensor:
        state, emitted = torch.zeros(1, 8), (frames[:, 0] > 9).nonzero().flatten()
        for index in range(frames.size(0)):
            word = self.joint((frames[index] + state).tanh()).argmax(1)
            if bool(word > 1):
                state = self.step(torch.cat([state, self.words(word)], 1)).tanh()
                emitted = torch.cat([emitted, word])
        return emitted


class LengthRegulator(nn.Module):
    """FastSpeech repeats each phoneme for as many frames as it predicts."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.length, self.mel = nn.Embedding(96, 8), nn.Linear(8, 1), nn.Linear(8, 5)

    def forward(self, words: Tensor) -> Tensor:
        states = self.words(words)
        counts = (4 * self.length(states)).abs().squeeze(1).long() + 1
        return self.mel(states.repeat_interleave(counts, 0)).tanh()  # type: ignore[no-any-return]


class OverlapAdd(nn.Module):
    """The head of iSTFTNet: magnitudes and phases, times a Fourier basis."""

    def __init__(self) -> None:
        super().__init__()
        self.spectrum, self.basis = nn.Conv1d(16, 18, 3, padding=1), nn.Linear(18, 16, bias=False)

    def forward(self, mel: Tensor) -> Tensor:
        size, phase = self.spectrum(mel).transpose(1, 2).chunk(2, 2)
        frames = self.basis(torch.cat([size.exp() * phase.cos(), size.exp() * phase.sin()], 2))
        kernel = torch.eye(16).unsqueeze(1) * torch.hann_window(16)
        wave = functional.conv_transpose1d(frames.transpose(1, 2), kernel, stride=4)
        return wave[:, 0, 8:-8]


class SpectralMask(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mask, self.window = nn.Conv1d(17, 17, 3, padding=1), torch.hann_window(32)

    def forward(self, wave: Tensor) -> Tensor:
        spectrum = torch.view_as_real(
            torch.stft(wave, 32, 8, window=self.window, return_complex=True)
        )
        kept = spectrum * self.mask(spectrum.square().sum(3).log1p()).sigmoid().unsqueeze(3)
        frames = torch.fft.irfft(torch.view_as_complex(kept), 32, 1) * self.window.unsqueeze(1)
        length = 8 * frames.size(2) + 24
        return functional.fold(frames, (1, length), (1, 32), stride=(1, 8))[:, 0, 0, 16:-16]


# Each with its inputs for a batch and a measure of size.
_MODULES: dict[str, tuple[Callable[[], Any], Callable[[int, int], Feeds]]] = {
    "greedy_decoder": (GreedyDecoder, lambda batch, size: {"words": tokens(batch, size)}),
    "beam_decoder": (BeamDecoder, lambda batch, size: {"words": tokens(batch, size)}),
    "transducer": (Transducer, lambda batch, size: {"frames": noise(3 * size, 8)}),
    "length_regulator": (LengthRegulator, lambda batch, size: {"words": tokens(2 * size)}),
    "overlap_add": (OverlapAdd, lambda batch, size: {"mel": noise(batch, 16, 3 * size)}),
    "spectral_mask": (SpectralMask, lambda batch, size: {"wave": noise(batch, 64 * size)}),
}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    make, inputs = _MODULES[architecture]
    has_loop = make in (GreedyDecoder, BeamDecoder, Transducer)  # which tracing would unroll
    module = torch.jit.script(make()) if has_loop else make()
    return torch_export.export(module, variant, path, [inputs(2, 3), inputs(3, 4)])
