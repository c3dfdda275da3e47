"""Transformer and SwitchTransformer: one encoder-decoder in two shapes, which decodes greedily with a cache."""

import math

import torch
from torch import Tensor, nn

LONGEST = 64


class Attention(nn.Module):
    def __init__(self, width: int, is_t5: bool) -> None:
        super().__init__()
        self.heads = width // 64
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=not is_t5) for _ in range(4))

    def by_head(self, x: Tensor) -> Tensor:
        return x.reshape(x.size(0), x.size(1), self.heads, 64).transpose(1, 2)

    def remember(self, x: Tensor) -> Tensor:
        return torch.stack([self.by_head(self.k(x)), self.by_head(self.v(x))])

    def forward(self, x: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        weights = (self.by_head(self.q(x)) @ memory[0].transpose(2, 3) / 8 + bias).softmax(3)
        return self.out((weights @ memory[1]).transpose(1, 2).flatten(2))


class Residual(nn.Module):
    """The Transformer normalises after a sum, and T5 before a sublayer, by the root mean square alone."""

    def __init__(self, width: int, is_t5: bool) -> None:
        super().__init__()
        self.is_t5 = is_t5
        self.norm = nn.LayerNorm(width)

    def before(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt((x * x).mean(2, keepdim=True) + 1e-6) * self.norm.weight if self.is_t5 else x

    def forward(self, x: Tensor, change: Tensor) -> Tensor:
        return x + change if self.is_t5 else self.norm(x + change)


def feed_forward(width: int, is_t5: bool) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width, not is_t5), nn.ReLU(), nn.Linear(4 * width, width, not is_t5))


class Mixture(nn.Module):
    """Each token goes to one of eight experts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, 8, bias=False)
        self.experts = nn.ModuleList(feed_forward(width, True) for _ in range(8))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        share, choice = self.router(tokens).softmax(1).max(1, keepdim=True)
        result = torch.zeros_like(tokens)
        for index, expert in enumerate(self.experts):
            chosen = torch.nonzero(choice[:, 0] == index)
            change = expert(tokens.index_select(0, chosen[:, 0]))
            result = result.scatter(0, chosen.expand_as(change), change)
        return (result * share).reshape_as(x)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, is_t5: bool, is_sparse: bool) -> None:
        super().__init__()
        self.attention = Attention(width, is_t5)
        self.mlp = Mixture(width) if is_sparse else feed_forward(width, is_t5)
        self.first, self.second = (Residual(width, is_t5) for _ in range(2))

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        y = self.first.before(x)
        x = self.first(x, self.attention(y, self.attention.remember(y), bias))
        return self.second(x, self.mlp(self.second.before(x)))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, is_t5: bool, is_sparse: bool) -> None:
        super().__init__()
        self.attention, self.across = (Attention(width, is_t5) for _ in range(2))
        self.mlp = Mixture(width) if is_sparse else feed_forward(width, is_t5)
        self.first, self.second, self.third = (Residual(width, is_t5) for _ in range(3))

    def forward(self, x: Tensor, past: Tensor, source: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        y = self.first.before(x)
        present = self.attention.remember(y)
        x = self.first(x, self.attention(y, torch.cat([past, present], 3), bias))
        x = self.second(x, self.across(self.second.before(x), source, torch.zeros(1)))
        return self.third(x, self.mlp(self.third.before(x))), present


def sinusoids(width: int) -> Tensor:
    angles = torch.arange(LONGEST)[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


def distance_biases(heads: int, buckets: int, looks_ahead: bool) -> Tensor:
    """T5's [head, query, key]: a bucket for each near distance, and one for ever more of the far ones."""
    ahead = torch.arange(LONGEST) - torch.arange(LONGEST)[:, None]
    exact, distance = buckets // 2, ahead.abs()
    far = exact + (torch.log(distance.clamp(min=exact) / exact) / math.log(128 / exact) * exact).long()
    bucket = torch.where(distance < exact, distance, far) + (buckets * (ahead > 0) if looks_ahead else 0)
    return torch.randn(heads, 32)[:, bucket]


class Translator(nn.Module):
    def __init__(self, width: int, layers: int, vocabulary: int, is_t5: bool) -> None:
        super().__init__()
        self.heads, self.layers, self.vocabulary = width // 64, layers, vocabulary
        self.start, self.end, self.longest = 0, 1, 16
        self.embedding = nn.Embedding(vocabulary, width)
        self.positions = nn.Buffer(sinusoids(width) * (not is_t5))
        self.encoder_bias = nn.Buffer(distance_biases(self.heads, 16, True) * is_t5)
        self.decoder_bias = nn.Buffer(distance_biases(self.heads, 32, False) * is_t5)
        self.encoder = nn.ModuleList(EncoderLayer(width, is_t5, is_t5 and n % 2 == 1) for n in range(layers))
        self.decoder = nn.ModuleList(DecoderLayer(width, is_t5, is_t5 and n % 2 == 1) for n in range(layers))
        self.encoded, self.decoded = (Residual(width, is_t5) for _ in range(2))
        # Random weights that were tied to the embedding would only repeat the last token.
        self.classifier = nn.Linear(width, vocabulary, bias=False)

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        batch, length = source.size(0), source.size(1)
        x = self.embedding(source) + self.positions[:length]
        for layer in self.encoder:
            x = layer(x, self.encoder_bias[:, :length, :length])
        x = self.encoded.before(x)
        sources = torch.stack([block.across.remember(x) for block in self.decoder])
        past = torch.zeros(self.layers, 2, batch, self.heads, 0, 64)
        token = torch.full((batch, 1), self.start, dtype=torch.long)
        scores = torch.zeros(0, batch, self.vocabulary)
        while scores.size(0) < self.longest and bool((token != self.end).any()):
            step = scores.size(0)
            y = self.embedding(token) + self.positions[step]
            bias = self.decoder_bias[:, step : step + 1, : step + 1]
            presents = []
            for index, decoder in enumerate(self.decoder):
                y, present = decoder(y, past[index], sources[index], bias)
                presents.append(present)
            past = torch.cat([past, torch.stack(presents)], 4)
            score = self.classifier(self.decoded.before(y))
            scores = torch.cat([scores, score.transpose(0, 1)])
            token = score.argmax(2)
        return scores.argmax(2), scores


def transformer() -> Translator:
    """The base model of "Attention Is All You Need"."""
    return Translator(512, 6, 37000, is_t5=False)


def switch_transformer() -> Translator:
    """The shape of google/switch-base-8."""
    return Translator(768, 12, 32128, is_t5=True)
