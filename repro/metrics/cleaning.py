"""What happens to references and candidates before they are counted."""

import string
import unicodedata
from collections.abc import Sequence

from repro.metrics.java import PTB_ARGUMENTS, run_java

# The 2017 code meant to delete 、，and ． too. Its pattern is UTF-8 bytes applied to Unicode text, so
# those stay, and the Latin-1 characters with the same bytes go instead.
_DELETED_IN_2017 = string.punctuation.replace("\\", "") + "。" + "、，．。".encode().decode("latin-1")
_DELETE = str.maketrans("", "", _DELETED_IN_2017)


def _ptb_tokenize(texts: Sequence[str]) -> list[str]:
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

    composed = [unicodedata.normalize("NFC", text) for text in texts]
    lines = run_java("the PTB tokenizer", "tokenizer", PTB_ARGUMENTS, composed)
    return [" ".join(word for word in line.rstrip().split(" ") if word not in PUNCTUATIONS) for line in lines]


def clean(texts: Sequence[str], protocol: str) -> list[str]:
    if protocol == "coco":
        return _ptb_tokenize(texts)
    if protocol == "original":
        return [text.replace("<unk>", "").translate(_DELETE) for text in texts]
    return list(texts)
