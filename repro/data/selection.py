"""Which images each split has: the recipe's own, or those that `split.file` lists; fewer in a trial."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from repro.data.corpus import SPLITS, ImageId, image_id
from repro.data.folder import Entry
from repro.data.languages import canonical_language
from repro.errors import InputError, refuse_any
from repro.files import parse_json

TRIAL_IMAGES = {"train": 32, "val": 8, "test": 8}
EVERY_DATA_SET = ""
SplitOf = dict[ImageId, str]  # in the file's order
Names = dict[str, list[str]]  # by split
FORM = 'Give {"train": [ids], "val": [ids], "test": [ids]}, or one for each language, as in splits.json.'


def _split_of(lists: object, key: str, problems: list[str]) -> SplitOf:
    """Check one data set's lists of ids, and return each image's split."""
    prefix = f"{key}: " if key else ""
    split_of: SplitOf = {}
    if not isinstance(lists, dict):
        problems.append(f"{prefix}it holds no lists of ids")
        return split_of
    problems += [f'{prefix}"{name}" is not a split' for name in lists if name not in SPLITS]
    for split in SPLITS:
        if not isinstance(values := lists.get(split), list):
            problems.append(f'{prefix}there is no list "{split}"')
            continue
        for value in values:
            if (id := image_id(value)) is None:
                problems.append(f"{prefix}{value!r:.40} in {split} is no id")
            elif id in split_of:
                problems.append(f"{prefix}image {id} is in {split_of[id]}, and again in {split}")
            else:
                split_of[id] = split
    return split_of


class SplitFile:
    """The file that `split.file` names: lists of ids for all data sets, or for each."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        document = parse_json(entry.text(), entry)
        has_data_sets = isinstance(document, dict) and document and not document.keys() & set(SPLITS)
        by_key = document if has_data_sets else {EVERY_DATA_SET: document}
        problems: list[str] = []
        self._data_sets = {
            canonical_language(key): _split_of(lists, key, problems) for key, lists in by_key.items()
        }
        refuse_any(problems, f"{entry} is not a split file", FORM)

    def _of(self, key: str) -> SplitOf:
        """Return a data set's split. One that the file does not name takes what the others agree on."""
        if key in self._data_sets:
            return self._data_sets[key]
        agreed: SplitOf = {}
        for id, split in (pair for each in self._data_sets.values() for pair in each.items()):
            if agreed.setdefault(id, split) != split:
                raise InputError(f'{self.entry} has no lists for "{key}", and the others differ. Add them.')
        return agreed

    def names(self, key: str, ids: Mapping[str, ImageId], source: str) -> Names:
        """Return the names of each split's images, in the file's order."""
        name_of = {id: name for name, id in ids.items()}
        split_of = self._of(key)
        refuse_any(
            [f"image {id}, in {split}" for id, split in split_of.items() if id not in name_of],
            f"{self.entry} lists images that have no {key} captions in {source}",
            "List only images that are there, by their ids and not their file names.",
        )
        return {split: [name_of[id] for id in split_of if split_of[id] == split] for split in SPLITS}


@dataclass(frozen=True)
class Selection:
    present: Container[str] | None = None  # the images to keep, or None for all
    file: SplitFile | None = None
    trial: bool = False

    def there(self, names: Iterable[str]) -> list[str]:
        """Keep the names of the images that are present."""
        return [name for name in names if self.present is None or name in self.present]

    def splits(
        self,
        key: str,
        ids: Mapping[str, ImageId],
        own: Callable[[], Names],
        source: str = "the caption files",
    ) -> Names:
        """Choose each split's images. `ids` has all in `source`, and `own` gives the recipe's own split."""
        if self.file:
            listed = self.file.names(key, ids, source)
            names = {split: self.there(listed[split]) for split in SPLITS}
        else:
            names = own()
        if self.trial:
            return {split: names[split][: TRIAL_IMAGES[split]] for split in SPLITS}
        return {split: names[split] for split in SPLITS}
