"""The split of each language, and the check of the data against the authors' logs."""

from collections import Counter
from collections.abc import Collection
from pathlib import PureWindowsPath

from repro.data.coco import CaptionFile, read_captions
from repro.data.corpus import Dataset, ImageId, split_as_in_2017
from repro.data.multi30k import multi30k_dataset, read_multi30k
from repro.data.selection import Names, Selection
from repro.errors import InputError, refuse_any
from repro.papers.artificial_tokens.settings import EACH, TokensRecipe
from repro.papers.base import Corpus, CorpusSource
from repro.records import Record

WHOLE = ":whole"  # ends the key of a data set that has all images of its file
SPLIT_CAUSE = "the split differs: check the release of the file, and that its images are in their first order"
TOKENIZER_CAUSE = "the tokenizer differs: check text.tokenizer, and the versions of nltk and tinysegmenter"


class LanguageCounts(Record):
    least_captions: int  # in all splits
    whole_images: int
    captions: int  # this and the rest are of the training split
    tokens: int
    vocabulary: int
    words: dict[str, int]


class LoggedCounts(Record):
    name: str
    images: int
    image_prefix: str
    min_count: int
    en: LanguageCounts
    jp: LanguageCounts

    def of(self, languages: Collection[str]) -> list[tuple[str, LanguageCounts]]:
        logged = {"en": self.en, "jp": self.jp}
        return [(language, logged[language]) for language in languages if language in logged]


class CocoFiles:
    def __init__(self, recipe: TokensRecipe, source: CorpusSource) -> None:
        self.recipe = recipe
        self.selection = source.selection
        self.tokenizers = source.tokenizers
        self.tokenizer_version = source.tokenizer_version
        self.files: dict[str, CaptionFile] = {
            language: read_captions(source.folder.require(recipe.data.captions[language]))
            for language in recipe.data.languages
        }
        first, *others = self.files.values()
        self.shared = {id for id in first.captions if all(id in other.captions for other in others)}
        if not self.shared:
            examples = (
                f"{next(iter(file.captions), None)!r} for {name}" for name, file in self.files.items()
            )
            raise InputError(
                f"the caption files share no image id: their first are {', '.join(examples)}. "
                "Give files that number the same images in the same way."
            )
        clashes = [
            f"image {id} is {first.file_names[id]} in one file and {other.file_names[id]} in another"
            for other in others
            for id in first.captions
            if id in self.shared and _stem(other.file_names[id]) != _stem(first.file_names[id])
        ]
        refuse_any(
            clashes, "the caption files number their images differently", "Give files of one image set."
        )
        # One name for an image, whichever language's file it is met in.
        self.names = {
            id: name for file in reversed(self.files.values()) for id, name in file.file_names.items()
        }

    def image_order(self, language: str, whole: bool = False) -> list[ImageId]:
        ids = (id for id in self.files[language].captions if whole or id in self.shared)
        present = self.selection.present
        return [id for id in ids if present is None or self.names[id] in present]

    def dataset(self, key: str, order: str, selection: Selection) -> Dataset:
        language = key.removesuffix(WHOLE)
        split = self.recipe.split

        def shuffled() -> Names:
            ordered = self.image_order(language if order == EACH else order, key.endswith(WHOLE))
            return split_as_in_2017([self.names[id] for id in ordered], split.validation, split.test)

        captions = self.files[language].captions
        ids = {self.names[id]: id for id in captions}
        splits = selection.splits(key, ids, shuffled)
        raw = {split: {name: captions[ids[name]] for name in names} for split, names in splits.items()}
        return Dataset.tokenised(language, raw, ids, self.tokenizers[language], self.tokenizer_version)


def _stem(file_name: str) -> str:
    return PureWindowsPath(file_name).stem.lower()  # which knows both kinds of slash


def check_against_logs(corpus: Corpus, files: CocoFiles, logged: LoggedCounts) -> None:
    """The logs describe each language's training split as the released code makes it."""
    images = len(files.image_order(files.recipe.data.languages[0]))
    corpus.check("images with captions in both languages", images, logged.images, "the files are other ones")
    for language, theirs in logged.of(files.files):
        captions = files.dataset(language, EACH, Selection(files.selection.present)).training_captions()
        counts = Counter(word for caption in captions for word in caption)
        frequent = sum(count >= logged.min_count for count in counts.values())
        corpus.check(f"{language}: training captions", len(captions), theirs.captions, SPLIT_CAUSE)
        cause = TOKENIZER_CAUSE if len(captions) == theirs.captions else SPLIT_CAUSE
        corpus.check(f"{language}: distinct tokens", len(counts) + 2, theirs.tokens, cause)  # <sos>, <eos>
        corpus.check(f"{language}: vocabulary", frequent + 3, theirs.vocabulary, cause)  # and <ukn>
        for word, count in theirs.words.items():
            corpus.check(f'{language}: count of "{word}"', counts[word], count, cause)


def _has_cocos_images(files: CocoFiles, logged: LoggedCounts) -> bool:
    return all(files.names[id].rpartition("/")[2].startswith(logged.image_prefix) for id in files.shared)


def _why_not_the_papers(files: CocoFiles, logged: LoggedCounts) -> list[str]:
    """COCO's files have no checksum of their contents, so this goes by names and counts."""
    shared = files.image_order(files.recipe.data.languages[0])
    if len(shared) != logged.images:
        return [f"it has {len(shared):,} images, and the paper {logged.images:,}"]
    if not _has_cocos_images(files, logged):
        return [f"its images are not named {logged.image_prefix}*"]
    reasons = []
    for language, theirs in logged.of(files.files):
        count = sum(len(files.files[language].captions[id]) for id in shared)
        if count < theirs.least_captions:
            reasons.append(f"it has only {count:,} {language} captions")
        whole = len(files.image_order(language, whole=True))
        needed = theirs.whole_images
        if language in files.recipe.multilingual.whole_files and whole != needed:
            reasons.append(f"its {language} file has {whole:,} images, and the paper's {needed:,}")
    return reasons


def read_corpus(
    recipe: TokensRecipe, keys: Collection[str], source: CorpusSource, logged: LoggedCounts
) -> Corpus:
    corpus = Corpus()
    data = recipe.data
    if data.format == "multi30k":
        for language in keys:
            raw = read_multi30k(source.folder, data.folder, data.task, language)
            corpus.datasets[language] = multi30k_dataset(
                raw,
                language,
                language,
                source.tokenizers[language],
                source.selection,
                source.tokenizer_version,
            )
        corpus.not_the_papers = ["its captions are Multi30K's"]
        return corpus
    files = CocoFiles(recipe, source)
    corpus.notes += [
        f"Skipped {file.unlisted:,} {language} caption(s) of images that their file does not list."
        for language, file in files.files.items()
        if file.unlisted
    ]
    for key in keys:
        order = EACH if key.endswith(WHOLE) else recipe.split.order
        corpus.datasets[key] = files.dataset(key, order, source.selection)
    corpus.not_the_papers = _why_not_the_papers(files, logged)
    corpus.from_the_papers = _has_cocos_images(files, logged) and set(data.languages) <= {"en", "jp"}
    named_so = data.name == logged.name and corpus.from_the_papers
    if (named_so or not corpus.not_the_papers) and not source.selection.file:
        check_against_logs(corpus, files, logged)
    return corpus
