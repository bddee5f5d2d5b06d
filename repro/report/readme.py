"""An archive's README.md and requirements.txt: what a reader needs to check the run, rerun it and cite it."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import jinja2

from repro.files import configs_folder, departures_page, read_text
from repro.progress import clock
from repro.recipe import describe_value, flatten, read_toml
from repro.records import Record, validated
from repro.report.formats import markdown_text
from repro.report.layout import COMPARABLE, NOT_COMPARABLE
from repro.store.records import Conditions
from repro.store.results import Results
from repro.verdict.table import Table

NOT_FROM_PIP = ("repro", "python", "chainer")


class Credit(Record):
    setting: str
    pattern: str
    text: str


def requirements(attempt: Conditions) -> str:
    versions = {name: version for name, version in attempt.versions.items() if name not in NOT_FROM_PIP}
    return "".join(f"{pin}\n" for pin in attempt.packages or map("==".join, versions.items()))


def _credits(settings: dict[str, Any]) -> list[str]:
    path = configs_folder() / "sources" / "credits.toml"
    credits = validated(list[Credit], read_toml(path)["credit"], path)
    if settings["data.scenes"]:  # they only borrow the layouts of the real data
        settings = {key: settings[key] for key in ("paper", "data.scenes")}
    if settings.get("data.format") == "multi30k":
        settings = {key: value for key, value in settings.items() if not key.startswith("data.captions.")}
    return [
        credit.text for credit in credits if re.search(credit.pattern, str(settings.get(credit.setting, "")))
    ]


def _departures(results: Results, settings: dict[str, Any]) -> Iterator[list[str]]:
    """The manual's words for each that the run cites. Its last columns are: we do, setting, evidence."""
    lines = (line.split("|")[1:-1] for line in read_text(departures_page()).splitlines())
    rows = {cells[0].strip(): [cell.strip() for cell in cells] for cells in lines if len(cells) > 5}
    for number, topic, key in results.paper.departures:
        if cells := rows.get(number):
            code = f" The released code: {cells[3]}." if len(cells) > 6 else ""
            setting = f"{key} = {describe_value(settings[key])}" if key in settings else ""
            yield [number, markdown_text(topic), f"{cells[2]}.{code}", cells[-3], markdown_text(setting)]


def seed_ranges(seeds: Sequence[int]) -> Iterator[str]:
    """As --seeds takes them."""
    for _, pairs in groupby(enumerate(seeds), lambda pair: pair[1] - pair[0]):
        run = [seed for _, seed in pairs]
        yield f"{run[0]}-{run[-1]}" if run[0] else str(len(run))


def archive_readme(results: Results, table: Table) -> str:
    origins, settings = results.origins, flatten(results.recipe.settings())
    latest = origins.attempts[-1]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("repro.report", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"text": markdown_text, "clock": clock}
    return templates.get_template("readme.jinja").render(
        table=table,
        headline=[COMPARABLE if table.comparable else NOT_COMPARABLE, *table.headline],
        record=results.record,
        origins=origins,
        latest=latest,
        extra="".join(
            f"[cuda{n}]" for n in (12, 13) if latest.hardware.gpu and f"cupy-cuda{n}x" in latest.versions
        ),
        needs_data=not settings["data.scenes"],
        removed=[key for key, value in settings.items() if value == f"({key})"],
        seeds=list(seed_ranges(table.seeds)),
        credits=_credits(settings),
        departures=list(_departures(results, settings)),
    )
