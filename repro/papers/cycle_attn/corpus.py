"""Reads Multi30K's two tasks, and says whether they are the paper's."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from repro.data.corpus import SPLITS, Dataset, RawSplits
from repro.data.multi30k import multi30k_dataset, read_multi30k
from repro.errors import refuse_any
from repro.files import value_digest
from repro.papers.base import Corpus, CorpusSource
from repro.papers.cycle_attn.settings import CycleRecipe
from repro.records import Record


class Multi30KCounts(Record):
    name: str
    images: dict[str, int]  # by split
    text_digests: dict[str, str]  # by a data set's key


def task_and_language(key: str) -> tuple[int, str]:
    """The data set "en" is task 1's English, and "en+" task 2's."""
    return 1 + key.endswith("+"), key.removesuffix("+")


def text_digest(raw: RawSplits) -> str:
    rows = ((name, *texts) for split in SPLITS for name, texts in raw[split].items())
    return value_digest(
        [[unicodedata.normalize("NFC", text.strip().lower()) for text in row] for row in rows]
    )


def _refuse_crossed_splits(datasets: Iterable[Dataset]) -> None:
    split_of: dict[str, str] = {}
    places = ((name, split) for data in datasets for split in SPLITS for name in data.splits[split])
    crossed = [
        f"{n}: {split_of[n]} and {split}" for n, split in places if split_of.setdefault(n, split) != split
    ]
    refuse_any(crossed, "the data sets put images in different splits", "Give them all the same lists.")


def read_corpus(
    recipe: CycleRecipe, keys: Collection[str], source: CorpusSource, theirs: Multi30KCounts
) -> Corpus:
    corpus = Corpus()
    published: dict[str, str] = {}  # each image's split
    for key in keys:
        task, language = task_and_language(key)
        raw = read_multi30k(source.folder, recipe.data.folder, task, language)
        published |= {name: split for split in SPLITS for name in raw[split]}
        corpus.datasets[key] = multi30k_dataset(
            raw, key, language, source.tokenizers[language], source.selection, source.tokenizer_version
        )
        if key not in theirs.text_digests:
            corpus.not_the_papers.append(f"it has {language} captions, and the paper English and German ones")
        elif text_digest(raw) != theirs.text_digests[key]:
            corpus.not_the_papers.append(f"its task {task} {language} captions are not Multi30K's")
    corpus.from_the_papers = not corpus.not_the_papers
    _refuse_crossed_splits(corpus.datasets.values())
    found = Counter(published[name] for name in source.selection.there(published))
    if found != theirs.images:
        total = sum(theirs.images.values())
        corpus.not_the_papers.append(f"it has {sum(found.values()):,} images, and the paper {total:,}")
    if recipe.data.name == theirs.name and corpus.from_the_papers and not source.selection.file:
        for split in SPLITS:
            corpus.check(f"{split} images", found[split], theirs.images[split], "the split differs")
    return corpus
