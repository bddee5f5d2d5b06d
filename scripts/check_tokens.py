#!/usr/bin/env python3
"""Compares our English tokens with those of NLTK's whole trained splitter, on all of Multi30K's English.

scripts/check_tokens.py ENGLISH.pickle DATA    the pickle is nltk_data's tokenizers/punkt/PY3/english.pickle
scripts/check_tokens.py ENGLISH.pickle --write    writes repro/data/punkt_english.toml from it
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import tomli_w
from nltk.tokenize import TreebankWordTokenizer, punkt

from repro.data.folder import DataFolder
from repro.data.multi30k import read_multi30k
from repro.data.tokenizers import PUNKT_ENGLISH, TOKENIZERS, normalise_as_in_2017

HEADER = """\
# The parameters of NLTK's English sentence splitter that can matter in lower-case text.
# Jan Strunk and Tibor Kiss trained it (Punkt; Kiss and Strunk 2006). Written by scripts/check_tokens.py.

"""


def write_parameters(trained: Any) -> None:
    contexts = trained._params.ortho_context.items()
    table = {
        "abbreviations": sorted(trained._params.abbrev_types),
        "collocations": sorted(" ".join(pair) for pair in trained._params.collocations),
        "lower_case_starters": sorted(
            word for word, seen in contexts if seen & punkt._ORTHO_BEG_LC and not seen & punkt._ORTHO_UC
        ),
    }
    PUNKT_ENGLISH.write_text(HEADER + tomli_w.dumps(table), encoding="utf-8")


def compare(trained: Any, data: Path) -> int:
    splits = (
        split for task in (1, 2) for split in read_multi30k(DataFolder(data), "multi30k", task, "en").values()
    )
    captions, words = (
        [text for split in splits for texts in split.values() for text in texts],
        TreebankWordTokenizer(),
    )
    theirs = [
        [
            word
            for sentence in trained.tokenize(normalise_as_in_2017(text))
            for word in words.tokenize(sentence)
        ]
        for text in captions
    ]
    for name in "treebank", "treebank+punkt":
        differing = sum(
            TOKENIZERS[name](text) != tokens for text, tokens in zip(captions, theirs, strict=True)
        )
        print(f"{name}: {differing:,} of {len(captions):,} captions differ")
    return int(differing > 0)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    splitter = pickle.loads(Path(sys.argv[1]).read_bytes())
    if sys.argv[2] == "--write":
        write_parameters(splitter)
    else:
        sys.exit(compare(splitter, Path(sys.argv[2])))
