"""Scores of files, kept in a JSON file from which a later run goes on."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

LLAMA_CPP = "llama.cpp"


@dataclass(frozen=True)
class Score:
    name: str
    bytes: int
    kl: float
    kl_stderr: float


class Figures:
    """By model, text and series."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows = json.loads(path.read_text()) if path.exists() else []

    def models(self) -> list[str]:
        return list(dict.fromkeys(row["model"] for row in self._rows))

    def texts(self, model: str) -> list[str]:
        return list(dict.fromkeys(row["text"] for row in self._rows if row["model"] == model))

    def series(self, model: str, text: str) -> dict[str, list[Score]]:
        found: dict[str, list[Score]] = {}
        for row in self._rows:
            if (row["model"], row["text"]) == (model, text):
                found.setdefault(row["series"], []).append(
                    Score(row["name"], row["bytes"], row["kl"], row["kl_stderr"])
                )
        return found

    def has(self, model: str, text: str, series: str, name: str) -> bool:
        return any(score.name == name for score in self.series(model, text).get(series, []))

    def add(self, model: str, text: str, series: str, score: Score) -> None:
        rounded = {"kl": float(f"{score.kl:.4g}"), "kl_stderr": float(f"{score.kl_stderr:.2g}")}
        self._rows.append({"model": model, "text": text, "series": series} | asdict(score) | rounded)
        partial = self._path.with_suffix(".partial")
        partial.write_text("[\n" + ",\n".join(map(json.dumps, self._rows)) + "\n]\n")
        partial.replace(self._path)
