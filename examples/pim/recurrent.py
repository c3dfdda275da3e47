"""RNNT, GNMT and HWR. Each gives the tokens that it chose, and the scores that it chose them by."""

import torch
from torch import Tensor, nn


class Rnnt(nn.Module):
    """MLPerf's speech recogniser, with greedy decoding."""

    def __init__(self) -> None:
        super().__init__()
        self.blank = 28
        self.most_symbols_in_frame = 30
        self.lower = nn.LSTM(240, 1024, 2)
        self.upper = nn.LSTM(2048, 1024, 3)
        self.embedding = nn.Embedding(28, 320)
        self.predictor = nn.LSTM(320, 320, 2)
        self.joint = nn.Sequential(nn.Linear(1344, 512), nn.ReLU(), nn.Linear(512, 29))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        frames = self.lower(features)[0]
        padded = torch.cat([frames, torch.zeros(1, 1, 1024)])[: (frames.size(0) + 1) // 2 * 2]
        frames = self.upper(padded.reshape(-1, 1, 2048))[0]
        prediction, (hidden, cell) = self.predictor(torch.zeros(1, 1, 320))
        scores = torch.zeros(0, 29)
        for time in range(frames.size(0)):
            symbols = 0
            while symbols < self.most_symbols_in_frame:
                score = self.joint(torch.cat([frames[time], prediction[0]], 1))
                scores = torch.cat([scores, score])
                symbol = score.argmax(1, keepdim=True)
                if int(symbol[0, 0]) == self.blank:
                    symbols = self.most_symbols_in_frame
                else:
                    prediction, (hidden, cell) = self.predictor(self.embedding(symbol), (hidden, cell))
                    symbols += 1
        return scores.argmax(1), scores


class Gnmt(nn.Module):
    """MLPerf's translator, with greedy decoding."""

    def __init__(self, width: int = 1024, vocabulary: int = 32320) -> None:
        super().__init__()
        self.width, self.vocabulary = width, vocabulary
        self.start, self.end, self.longest = 2, 3, 16
        self.embedding = nn.Embedding(vocabulary, width)
        self.both_ways = nn.LSTM(width, width, bidirectional=True)
        self.merge = nn.LSTM(2 * width, width)
        self.residuals = nn.ModuleList(nn.LSTM(width, width) for _ in range(2))
        self.attending = nn.LSTM(width, width)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.direction = nn.Parameter(torch.randn(width))
        self.sharpness = nn.Parameter(torch.ones(1))
        self.decoders = nn.ModuleList(nn.LSTM(2 * width, width) for _ in range(3))
        self.classifier = nn.Linear(width, vocabulary)

    def encode(self, source: Tensor) -> Tensor:
        x = self.merge(self.both_ways(self.embedding(source.t()))[0])[0]
        for layer in self.residuals:
            x = x + layer(x)[0]
        return x[:, 0]

    def attend(self, x: Tensor, keys: Tensor, memory: Tensor) -> Tensor:
        direction = self.sharpness * self.direction / self.direction.square().sum().sqrt()
        weights = (torch.tanh(self.query(x[0]) + keys) * direction).sum(1).softmax(0)
        return (weights[None] @ memory)[None]

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.encode(source)
        keys = self.key(memory)
        hidden = cell = torch.zeros(4, 1, self.width)
        token = torch.full((1, 1), self.start, dtype=torch.long)
        scores = torch.zeros(0, self.vocabulary)
        while scores.size(0) < self.longest and int(token[0, 0]) != self.end:
            x, (h, c) = self.attending(self.embedding(token), (hidden[:1], cell[:1]))
            context = self.attend(x, keys, memory)
            hiddens, cells = [h], [c]
            for index, layer in enumerate(self.decoders):
                y, (h, c) = layer(torch.cat([x, context], 2), (hidden[index + 1][None], cell[index + 1][None]))
                x = x + y if index > 0 else y
                hiddens.append(h)
                cells.append(c)
            hidden, cell = torch.cat(hiddens), torch.cat(cells)
            score = self.classifier(x[0]).log_softmax(1)
            scores = torch.cat([scores, score])
            token = score.argmax(1, keepdim=True)
        return scores.argmax(1), scores


class Hwr(nn.Module):
    """Puigcerver's reader of handwritten lines. Its decoding takes the best symbol of each column."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for index, (before, after) in enumerate(zip([1, 16, 32, 48, 64], [16, 32, 48, 64, 80], strict=True)):
            self.blocks.extend([nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.LeakyReLU()])
            if index < 3:
                self.blocks.append(nn.MaxPool2d(2))
        self.lstm = nn.LSTM(80 * 16, 256, 5, bidirectional=True)
        self.classifier = nn.Linear(512, 98)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        columns = self.blocks(image).permute(2, 0, 1, 3).flatten(2)
        scores = self.classifier(self.lstm(columns)[0][:, 0]).log_softmax(1)
        return scores.argmax(1), scores
