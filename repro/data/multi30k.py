"""Multi30K: task 1 has one translation for each image, and task 2 five independent captions."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from repro.data.corpus import SPLITS, Dataset, ImageId, RawSplits, caption_problem, image_id
from repro.data.folder import DataFolder, Entry
from repro.data.selection import Selection
from repro.data.tokenizers import LATEST_TOKENIZERS, TokenizerVersion
from repro.errors import InputError, refuse_any

# What git, GitHub's zip and its other downloads call the publisher's repository.
CLONE_NAMES = ("dataset", "dataset-master", "multi30k-dataset")
SETS_READ = "Multi30K's train, val or test_2016, which are the only sets of it that repro reads"


def file_names(task: int, language: str, split: str) -> tuple[str, list[str]]:
    """Return the list of images and the caption files, as paths in the publisher's repository."""
    if task == 1:
        stem = "test_2016_flickr" if split == "test" else split
        return f"data/task1/image_splits/{stem}.txt", [f"data/task1/raw/{stem}.{language}"]
    stem = "test_2016" if split == "test" else split
    captions = [f"data/task2/raw/{stem}.{number}.{language}" for number in range(1, 6)]
    return f"data/task2/image_splits/{stem}_images.txt", captions


def spellings(subfolder: str, name: str) -> list[str]:
    """Return the paths under which a data folder may have this file of the repository."""
    # A zip is often unpacked into a folder that was made for it, or that has its own name.
    nested = [f"{outer}/{clone}" for clone in CLONE_NAMES for outer in (subfolder, clone)]
    parents = subfolder, *CLONE_NAMES, *nested
    return [*(f"{parent}/{name}" for parent in parents), name, name.removeprefix("data/")]


def needed_files(subfolder: str, task: int, language: str) -> list[list[str]]:
    """Return the spellings of each file that a task and language need."""
    each_split = (file_names(task, language, split) for split in SPLITS)
    return [spellings(subfolder, name) for listing, captions in each_split for name in (listing, *captions)]


def _lines(entry: Entry, expected: int = 0) -> list[str]:
    """Split a file at line feeds, or at returns if it has none. Captions hold other line separators."""
    text = entry.text()
    lines = re.split(r"\r*\n" if "\n" in text else "\r", text.removesuffix("\n").removesuffix("\r"))
    while len(lines) > expected and not lines[-1].strip():
        lines.pop()
    return lines


def read_multi30k(folder: DataFolder, subfolder: str, task: int, language: str) -> RawSplits:
    """Read each split's captions by image name. All problems of the files are refused at once."""
    problems: list[str] = []
    first_seen: dict[str, str] = {}
    splits: dict[str, dict[str, list[str]]] = {}

    def read(name: str, expected: int = 0) -> tuple[Entry | None, list[str]]:
        try:
            entry = folder.require(*spellings(subfolder, name))
            return entry, _lines(entry, expected)
        except InputError as error:
            problems.append(str(error))
            return None, []

    for split in SPLITS:
        listing_name, caption_names = file_names(task, language, split)
        listing, lines = read(listing_name)
        if listing is None:
            continue
        names = [line.strip() for line in lines]
        for number, name in enumerate(names, 1):
            if not name or not name.isprintable():
                problems.append(f"{listing}, line {number}: not the name of an image")
            elif name in first_seen:
                problems.append(f"{listing}, line {number}: {name} is already in {first_seen[name]}")
            first_seen.setdefault(name, f"the {split} split, line {number}")

        splits[split] = {name: [] for name in names}
        for caption_name in caption_names:
            entry, lines = read(caption_name, len(names))
            if entry is None:
                continue
            if len(lines) != len(names):
                problems.append(
                    f"{entry} has {len(lines):,} lines, but {listing} lists {len(names):,} images"
                )
                continue
            for number, (name, line) in enumerate(zip(names, lines, strict=True), 1):
                if problem := caption_problem(line):
                    problems.append(f"{entry}, line {number} {problem}")
                splits[split][name].append(line)
    advice = "Mend them, or delete them and run `repro fetch RECIPE`."
    refuse_any(problems, "the Multi30K files cannot be used", advice)
    return splits


def _ids(names: Sequence[str]) -> dict[str, ImageId]:
    """Give each name its stem as an id, as Flickr30K numbers them, unless two names have that stem."""
    ids = {name: image_id(PurePosixPath(name).stem) or name for name in names}
    uses = Counter(ids.values())
    return {name: id if uses[id] == 1 else name for name, id in ids.items()}


def multi30k_dataset(
    raw: RawSplits,
    key: str,
    language: str,
    tokenizer: str,
    selection: Selection,
    tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS,
) -> Dataset:
    """Select and tokenise the images of one task and language."""
    captions = {name: texts for split in SPLITS for name, texts in raw[split].items()}
    ids = _ids(list(captions))
    published = {split: selection.there(raw[split]) for split in SPLITS}
    names = selection.splits(key, ids, lambda: published, SETS_READ)
    chosen = {split: {name: captions[name] for name in names[split]} for split in SPLITS}
    return Dataset.tokenised(language, chosen, ids, tokenizer, tokenizer_version)
