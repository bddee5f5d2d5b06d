"""The speed peer: both papers' models as a careful PyTorch user would write them.

    python -m peer.torch_peer [--device cpu|cuda] [--repeats N] [WORKLOAD ...]

Prints one JSON object, workload -> median seconds. Everything is float32 with TF32 off.
The inputs come from `workloads.py`, which needs only NumPy, so another implementation
can time exactly the same batches. This is eager PyTorch. For paper 1 it does the same work as
the 2017 code, but with PyTorch's own Adam and start values: it is a clock, not an oracle.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import rnn

from . import workloads as W

Step = Callable[[int], object]


def padded(captions: list[np.ndarray], device: str) -> tuple[Tensor, Tensor]:
    rows = [torch.from_numpy(c).long() for c in captions]
    return rnn.pad_sequence(rows, batch_first=True).to(device), torch.tensor([len(r) for r in rows])


def pack(rows: Tensor, lengths: Tensor) -> rnn.PackedSequence:
    return rnn.pack_padded_sequence(rows, lengths, batch_first=True, enforce_sorted=False)


def unpack(packed: rnn.PackedSequence) -> Tensor:
    return rnn.pad_packed_sequence(packed, batch_first=True)[0]


class TokenCaptioner(nn.Module):
    """The image is the LSTM's first input; the first token names the language."""

    def __init__(self, words: int, hidden: int = W.HIDDEN, features: int = W.CHANNELS) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, hidden)
        self.image = nn.Linear(features, hidden)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.out = nn.Linear(hidden, words)

    def loss(self, features: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
        x = torch.cat([self.image(features)[:, None], self.embed(tokens[:, :-1])], 1)
        h = self.lstm(pack(x, lengths))[0].data[len(tokens) :]  # drop the image's own step
        targets = pack(tokens, lengths).data[len(tokens) :]
        counts = (lengths - 1).to(h.device)[:, None].expand_as(tokens)
        nll = F.cross_entropy(self.out(h), targets, reduction="none")
        return (nll / pack(counts, lengths).data[len(tokens) :]).sum() / len(tokens)

    @torch.inference_mode()
    def beam(self, features: Tensor, start: int, width: int, steps: int, end: int = -1) -> Tensor:
        """Best token rows. With `end` = -1 nothing ends, so exactly `steps` steps run."""
        n, device = len(features), features.device
        h, c = self.lstm(self.image(features)[:, None])[1]
        tokens = torch.full((n, 1), start, device=device)
        score = torch.zeros(n, 1, device=device)
        for _ in range(steps):
            y, (h, c) = self.lstm(self.embed(tokens[:, -1:]), (h, c))
            logp = self.out(y[:, 0]).log_softmax(-1)
            done = tokens[:, -1] == end
            if end >= 0:
                if done.all():
                    break
                logp[done] = -torch.inf
                logp[done, end] = 0
            logp, word = logp.topk(width)
            beams = score.shape[1]
            score, pick = (score[:, :, None] + logp.view(n, beams, width)).flatten(1).topk(width)
            parent = (pick // width + torch.arange(n, device=device)[:, None] * beams).flatten()
            word = word.view(n, -1).gather(1, pick).view(-1, 1)
            tokens, h, c = torch.cat([tokens[parent], word], 1), h[:, parent], c[:, parent]
        return tokens.view(n, width, -1)[:, 0]


class Attention(nn.Module):
    def __init__(self, memory: int, hidden: int) -> None:
        super().__init__()
        self.key = nn.Linear(memory, hidden)
        self.query = nn.Linear(hidden, hidden, bias=False)
        self.score = nn.Linear(hidden, 1, bias=False)

    def forward(self, keys: Tensor, h: Tensor, mask: Tensor | None) -> Tensor:
        e = self.score(torch.tanh(keys + self.query(h)[:, None]))[:, :, 0]
        return (e if mask is None else e.masked_fill(~mask, -torch.inf)).softmax(-1)


class AttentiveDecoder(nn.Module):
    """An LSTM with one attention for each memory; the first memory sets its initial state."""

    def __init__(self, words: int, memories: list[int], hidden: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, hidden)
        self.attend = nn.ModuleList(Attention(m, hidden) for m in memories)
        self.init_h = nn.Linear(memories[0], hidden)
        self.init_c = nn.Linear(memories[0], hidden)
        self.lstm = nn.LSTMCell(sum(memories) + hidden, hidden)
        self.out = nn.Linear(hidden, words)

    def forward(
        self, memories: list[Tensor], masks: list[Tensor | None], tokens: Tensor, lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Packed hidden states, and weights (B, T, slots) whose row t predicts token t + 1."""
        inputs = pack(self.embed(tokens[:, :-1]), lengths - 1)
        memories = [m[inputs.sorted_indices] for m in memories]
        masks = [m if m is None else m[inputs.sorted_indices] for m in masks]
        keys = [a.key(m) for a, m in zip(self.attend, memories, strict=False)]
        first, mask = memories[0], masks[0]
        mean = first.mean(1) if mask is None else (first * mask[:, :, None]).sum(1) / mask.sum(1, True)
        h, c = self.init_h(mean).tanh(), self.init_c(mean).tanh()
        states, weights = [], []
        for x in inputs.data.split(inputs.batch_sizes.tolist()):
            if (n := len(x)) < len(h):  # the shortest sentences have ended
                h, c, keys, memories = h[:n], c[:n], [k[:n] for k in keys], [m[:n] for m in memories]
                masks = [m if m is None else m[:n] for m in masks]
            alphas = [a(k, h, m) for a, k, m in zip(self.attend, keys, masks, strict=False)]
            contexts = [torch.bmm(a[:, None], m)[:, 0] for a, m in zip(alphas, memories, strict=False)]
            h, c = self.lstm(torch.cat([*contexts, x], 1), (h, c))
            states.append(h)
            weights.append(alphas)
        return torch.cat(states), [
            unpack(inputs._replace(data=torch.cat(w))) for w in zip(*weights, strict=False)
        ]

    def nll(self, states: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Eq. 11, as a mean over sentences."""
        logits = self.out(F.dropout(states, 0.5, self.training))
        targets = pack(tokens[:, 1:], lengths - 1).data
        return F.cross_entropy(logits, targets, reduction="sum") / len(tokens)


class CycleCaptioner(nn.Module):
    def __init__(
        self, en_words: int, de_words: int, hidden: int = W.HIDDEN, channels: int = W.CHANNELS
    ) -> None:
        super().__init__()
        self.en = AttentiveDecoder(en_words, [channels], hidden)
        self.cap_embed = nn.Embedding(en_words, hidden)
        self.cap_gru = nn.GRU(hidden, hidden, batch_first=True, bidirectional=True)
        self.de = AttentiveDecoder(de_words, [channels, 2 * hidden], hidden)

    def encode(self, en: Tensor, en_len: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's state at each English token after <sos>, and which are not padding."""
        words = unpack(self.cap_gru(pack(self.cap_embed(en[:, 1:]), en_len - 1))[0])
        return words, (torch.arange(words.shape[1]) < (en_len - 1)[:, None]).to(en.device)

    def losses(
        self, grid: Tensor, en: Tensor, en_len: Tensor, de: Tensor, de_len: Tensor
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Eq. 11 and Eq. 12, each a mean over sentences, and [A_de, B, A_en], 0 at padding."""
        words, mask = self.encode(en, en_len)
        states, (a_de, beta) = self.de([grid, words], [None, mask], de, de_len)
        (a_en,) = self.en([grid], [None], en, en_len)[1]
        cycle = torch.linalg.matrix_norm(a_de - beta @ a_en).mean()
        return self.de.nll(states, de, de_len), cycle, [a_de, beta, a_en]


def trainer(model: nn.Module, loss: Callable[[int], Tensor], rate: float, clip: float) -> Step:
    adam = torch.optim.Adam(model.parameters(), rate, fused=True)

    def step(i: int) -> None:
        adam.zero_grad()
        loss(i).backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip)
        adam.step()

    return step


def token_train(device: str) -> Step:
    model = TokenCaptioner(W.TOKEN_WORDS).to(device)
    data = [(torch.from_numpy(f).to(device), *padded(c, device)) for f, c in W.token_batches()]
    return trainer(model, lambda i: model.loss(*data[i % len(data)]), 1e-3, 1.0)


def token_beam(device: str) -> Step:
    model = TokenCaptioner(W.TOKEN_WORDS).to(device).eval()
    features = torch.from_numpy(W.beam_features()).to(device)
    return lambda _: model.beam(features, W.START, W.BEAM_WIDTH, W.BEAM_STEPS)


def cycle_train(device: str) -> Step:
    model = CycleCaptioner(W.CYCLE_EN_WORDS, W.CYCLE_DE_WORDS).to(device)
    data = [
        (torch.from_numpy(g).to(device), *padded(en, device), *padded(de, device))
        for g, en, de in W.cycle_batches()
    ]
    return trainer(model, lambda i: sum(model.losses(*data[i % len(data)])[:2]), 4e-4, 5.0)


def resnet(device: str, blocks: tuple[int, ...], images: np.ndarray) -> Step:
    """Inference with batch norm folded into the convolutions, channels last."""

    def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
        return nn.Conv2d(inputs, outputs, size, stride, size // 2)

    class Block(nn.Module):
        def __init__(self, inputs: int, width: int, stride: int) -> None:
            super().__init__()
            self.a, self.b = conv(inputs, width, 1), conv(width, width, 3, stride)
            self.c = conv(width, 4 * width, 1)
            self.skip = conv(inputs, 4 * width, 1, stride) if inputs != 4 * width else nn.Identity()

        def forward(self, x: Tensor) -> Tensor:
            return self.c(self.b(self.a(x).relu_()).relu_()).add_(self.skip(x)).relu_()

    layers, inputs = [conv(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in zip((64, 128, 256, 512), blocks, strict=False):
        for i in range(count):
            layers.append(Block(inputs, width, 2 if i == 0 and width > 64 else 1))
            inputs = 4 * width
    model = nn.Sequential(*layers).to(device, memory_format=torch.channels_last)
    x = torch.from_numpy(images).to(device, memory_format=torch.channels_last)
    return torch.inference_mode()(lambda _: model(x).mean((2, 3)))


def resnet50(device: str) -> Step:
    return resnet(device, (3, 4, 6, 3), W.resnet_images(16, 224))


def resnet152(device: str) -> Step:
    return resnet(device, (3, 8, 36, 3), W.resnet_images(4, 450))


def sgemm(device: str) -> Step:
    """The machine's limit: 2 * 2048**3 floating-point operations."""
    a = torch.randn(2048, 2048, device=device)
    return lambda _: a @ a


WORKLOADS = {f.__name__: f for f in (token_train, token_beam, cycle_train, resnet50, resnet152, sgemm)}


def median_seconds(step: Step, device: str, repeats: int) -> float:
    times = []
    for i in range(W.BATCHES + repeats):
        start = time.perf_counter()
        step(i)
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[W.BATCHES :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=8)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    seconds = {
        name: median_seconds(WORKLOADS[name](args.device), args.device, args.repeats)
        for name in args.workloads or WORKLOADS
    }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
