"""An archive's README.md: what a reader needs to check the run, rerun it and cite it."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import Any, NamedTuple

import repro
from repro.files import configs_folder
from repro.recipe import flatten, read_toml
from repro.records import Record, validated
from repro.report.wording import comparability
from repro.report.writing import fill_template
from repro.store.folder import JobFolder
from repro.store.results import Results
from repro.verdict.table import Table


class Credit(Record):
    setting: str
    pattern: str
    text: str


class Setup(NamedTuple):
    """What a command line sets that can change a job's rounding."""

    ops: str
    device: str
    threads: int | None
    precision: str


class Rerun(NamedTuple):
    """One `repro run` command."""

    setup: Setup
    seeds: str
    rows: Sequence[str]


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


def seed_ranges(seeds: Sequence[int]) -> Iterator[str]:
    """Yield each run of consecutive seeds, as --seeds takes it."""
    for _, pairs in groupby(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0]):
        run = [seed for _, seed in pairs]
        yield f"{run[0]}-{run[-1]}" if run[0] else str(len(run))


def _setups(results: Results, folder: JobFolder) -> list[Setup]:
    """Return the setups under which a finished job was made, each once."""
    record = folder.record()
    assert record
    ops = [*(epoch.ops for epoch in folder.history()), results.finished[folder].ops]
    setups = (
        Setup(each, "gpu" if attempt.hardware.gpu else "cpu", attempt.threads, attempt.precision)
        for attempt in record.attempts
        for each in ops
    )
    return list(dict.fromkeys(setups))


def _reruns(results: Results) -> tuple[list[Rerun], list[str]]:
    """Return the commands that make the finished jobs again, and the jobs that they would make otherwise."""
    setups = {(folder.name, folder.seed): _setups(results, folder) for folder in results.finished}
    upstream = {line.row: line.builds_on for line in results.paper.table}
    upstream |= {line.row: line.builds_on for line in results.paper.variants}

    rows_of: dict[tuple[int, Setup], list[str]] = {}
    for folder in results.finished:
        if folder.is_row:
            rows_of.setdefault((folder.seed, setups[folder.name, folder.seed][-1]), []).append(folder.name)
    seeds_of: dict[tuple[Setup, tuple[str, ...]], list[int]] = {}
    for (seed, setup), rows in sorted(rows_of.items(), key=lambda item: item[0][0]):
        seeds_of.setdefault((setup, tuple(rows)), []).append(seed)

    # A job is made by the first command that needs it. A row brings its variants, and a variant its base.
    bases = {line.row: line.of for line in results.paper.variants}
    made_under: dict[tuple[str, int], Setup] = {}
    reruns = []
    for (setup, names), seeds in seeds_of.items():
        reruns += [Rerun(setup, text, names) for text in seed_ranges(seeds)]
        made = {*names, *(bases[name] for name in names if name in bases)}
        made |= {variant for variant, base in bases.items() if base in names}
        made |= {model for name in made if (model := upstream.get(name))}
        for job in product(sorted(made), seeds):
            made_under.setdefault(job, setup)
    otherwise = (job for job, setup in made_under.items() if setups.get(job) != [setup])
    return reruns, [f"{name}, seed {seed}" for name, seed in otherwise]


def own_networks(results: Results) -> dict[str, str]:
    """Return, by row, the networks whose classes are not repro's."""
    networks = {
        row: each.network for row, each in results.recipe.variants.items() if row in results.record.rows
    }
    return {row: network for row, network in networks.items() if network and not network.startswith("repro.")}


def archive_readme(results: Results, table: Table, has_diff: bool, has_raw_logs: bool) -> str:
    settings = flatten(results.recipe.settings())
    latest = results.attempts[-1]
    reruns, mixed = _reruns(results)
    cuda = [n for n in (12, 13) if latest.hardware.gpu and f"cupy-cuda{n}x" in latest.versions]
    return fill_template(
        "readme.md.jinja",
        results,
        table,
        headline=[comparability(table), *table.headline],
        latest=latest,
        has_diff=has_diff,
        has_raw_logs=has_raw_logs,
        own_networks=own_networks(results),
        is_older=latest.versions.get("repro") != repro.__version__,
        code_changed=len({attempt.code for attempt in results.attempts}) > 1,
        unfinished=sum(folder.has_begun() and folder not in results.finished for folder in results.jobs),
        reruns=reruns,
        mixed=mixed,
        extra=f"[cuda{cuda[0]}]" if cuda else "",
        removed=[key for key, value in settings.items() if value == f"({key})"],
        credits=_credits(settings),
    )
