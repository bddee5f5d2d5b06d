"""METEOR 1.5. Java aligns each caption; the corpus score comes from the summed counts, here."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from repro.errors import refuse_any
from repro.metrics.java import ScorerError, run_java

# A line of counts: candidate and reference length; their function words; for each of four modules the
# matched content words and then function words, of each side; chunks; matched words of each side.
COUNTS = 23
CHUNKS = 20  # its index in the line
MAX_WORDS = 300  # aligning that many equal words takes 3 seconds, and 1,600 of them minutes


class Mode(NamedTuple):
    modules: dict[str, float]  # with their weights
    alpha: float
    beta: float
    gamma: float
    delta: float


MODES = {
    "en": Mode({"exact": 1.0, "stem": 0.6, "synonym": 0.8, "paraphrase": 0.6}, 0.85, 0.2, 0.6, 0.75),
    "de": Mode({"exact": 1.0, "stem": 0.8}, 0.95, 1.0, 0.55, 0.55),  # the toolkit has no German paraphrases
}


def refuse_too_long(texts: Iterable[str]) -> None:
    """Refuse captions over MAX_WORDS. METEOR counts each punctuation mark as a word."""
    lengths = {
        text: len(re.findall(r"<unk>|<ukn>|[^\W_]+|\S", text)) for text in texts if len(text) > MAX_WORDS
    }
    refuse_any(
        [f"{text[:50]!r}... has {length:,}" for text, length in lengths.items() if length > MAX_WORDS],
        f"some captions are over METEOR's limit of {MAX_WORDS} words and marks",
        "Shorten them, or leave meteor out of the metrics.",
    )


def meteor_counts(
    references: Sequence[Sequence[str]], candidates: Sequence[str], language: str
) -> np.ndarray:
    """Return the alignment counts, (images, 23). The language is a key of MODES."""
    refuse_too_long(text for texts in (*references, candidates) for text in texts)
    lines = [
        " ||| ".join(["SCORE", *(text.replace("|||", " ") for text in [*texts, candidate])])
        for texts, candidate in zip(references, candidates, strict=True)
    ]
    arguments = ["-Xmx2G", "-jar", "meteor-1.5.jar", "-", "-", "-stdio", "-l", language, "-norm"]
    arguments += ["-m", " ".join(MODES[language].modules)]
    if "paraphrase" in MODES[language].modules:
        arguments += ["-a", "data/paraphrase-en.gz"]  # its own search fails under a path with a space
    answers = run_java("METEOR", "meteor", arguments, lines)
    try:
        counts = np.array([answer.split() for answer in answers], float).reshape(len(lines), COUNTS)
    except ValueError as error:
        raise ScorerError(
            f"METEOR answered {answers[0][:80]!r} and so on, not counts. Check Java."
        ) from error
    # METEOR leaves out the one chunk of a caption that matches whole.
    counts[(counts[:, CHUNKS] == 1) & (counts[:, CHUNKS + 1 :] == counts[:, :2]).all(1), CHUNKS] = 0
    return counts.astype(int)


def meteor(counts: np.ndarray, language: str = "en") -> np.ndarray:
    """Return METEOR from counts (..., 23) summed over images."""
    modules, alpha, beta, gamma, delta = MODES[language]
    matched = counts[..., 4 : 4 + 4 * len(modules)]
    matched = matched.reshape(*counts.shape[:-1], -1, 2, 2)  # (..., module, kind of word, side)
    weighted = np.einsum("...mks,m,k->...s", matched, list(modules.values()), [delta, 1 - delta])
    lengths = delta * (counts[..., :2] - counts[..., 2:4]) + (1 - delta) * counts[..., 2:4]
    with np.errstate(invalid="ignore", divide="ignore"):  # nothing matched, which scores 0
        precision, recall = np.moveaxis(weighted / lengths, -1, 0)
        mean = precision * recall / (alpha * precision + (1 - alpha) * recall)
        fragmentation = counts[..., CHUNKS] / counts[..., CHUNKS + 1 :].mean(-1)
        return np.nan_to_num(mean * (1 - gamma * fragmentation**beta))
