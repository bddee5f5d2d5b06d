"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

START = "<sos>"
END = "<eos>"
UNKNOWN = "<unk>"
UNKNOWN_2017 = "<ukn>"  # spelled so in the released code, and scored as the word "ukn"


def language_token(language: str) -> str:
    return f"<{language}>"


def frequent_words(captions: Iterable[Sequence[str]], min_count: int) -> list[str]:
    """Return the words that occur at least `min_count` times, by falling count and then alphabetically."""
    counts = Counter(word for caption in captions for word in caption)
    return sorted((word for word in counts if counts[word] >= min_count), key=lambda w: (-counts[w], w))


class Vocabulary:
    def __init__(self, words: Sequence[str], languages: Sequence[str] = ()) -> None:
        """`languages` are those with a start token of their own, in place of <sos>."""
        self.words = list(words)
        self.languages = list(languages)
        self._ids = {word: id for id, word in enumerate(words)}
        # Special tokens leave the table, so that a caption which holds the text "<eos>" does not end there.
        self.unknown = self._ids.pop(UNKNOWN_2017 if UNKNOWN_2017 in self._ids else UNKNOWN)
        self.end = self._ids.pop(END)
        self._starts = {language: self._ids.pop(language_token(language)) for language in languages}
        self._plain_start = -1 if languages else self._ids.pop(START)

    @classmethod
    def build(cls, words: Iterable[str], unknown: str, languages: Sequence[str] = ()) -> "Vocabulary":
        """Number the start tokens, the end token, the words and the unknown word, in that order."""
        starts = [language_token(language) for language in languages] or [START]
        special = {*starts, START, END, UNKNOWN, UNKNOWN_2017}
        ordinary = [word for word in dict.fromkeys(words) if word not in special]
        return cls([*starts, END, *ordinary, unknown], languages)

    def __len__(self) -> int:
        return len(self.words)

    def start(self, language: str) -> int:
        return self._starts[language] if self.languages else self._plain_start

    def encode(self, words: Sequence[str], language: str) -> np.ndarray:
        """Return the ids of the start token, the words and the end token."""
        ids = [self._ids.get(word, self.unknown) for word in words]
        return np.array([self.start(language), *ids, self.end], np.int32)
