"""Where the papers' data comes from: original_configs/sources/downloads.toml, or REPRO_DOWNLOADS."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field, Strict

from repro.data.download import Download
from repro.files import configs_folder
from repro.recipe import read_toml
from repro.records import Record, validated


class Zip(Record):
    url: str
    bytes: int
    sha256: str
    hash_source: str | None = None  # who published the hash, if not the file's maker

    def download(self, root: Path) -> Download:
        """Zips stay packed: the readers look inside them."""
        return Download(
            self.url, root / self.url.rpartition("/")[2], self.bytes, self.sha256, self.hash_source
        )


class ImageSet(Zip):
    terms: str | None = None  # that the user must accept
    each: str = ""  # the address of the folder, if images can be had singly; the rest is about those
    prefix: str = ""
    needed: int = 0
    mean_bytes: int = 0


class Repository(Record):
    url: str
    files: dict[str, Annotated[tuple[int, str], Strict(False)]]  # each one's bytes and sha256


class Sources(Record):
    captions: dict[str, Zip] = Field(default_factory=dict)  # by the name of the file in the zip
    images: dict[str, ImageSet] = Field(default_factory=dict)  # by data.image_folder
    multi30k: Repository = Repository(url="", files={})


def read_sources() -> Sources:
    path = Path(os.environ.get("REPRO_DOWNLOADS") or configs_folder() / "sources" / "downloads.toml")
    return validated(
        Sources, read_toml(path), path, "original_configs/sources/downloads.toml shows the form."
    )
