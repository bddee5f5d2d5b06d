"""`repro verify`: do the tables follow from the stored statistics, and those from the stored captions?"""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from repro.cli.options import (
    fail,
    user_path,
)
from repro.errors import InputError
from repro.files import read_text
from repro.records import read_record
from repro.report.checking import facts, page_problems
from repro.report.layout import COMPARABLE, NOT_COMPARABLE
from repro.report.reading import read_html, read_latex, read_markdown
from repro.store.bag import README, hash_problems, open_run
from repro.store.folder import RunFolder
from repro.store.job_checks import stored_run_problems
from repro.store.results import Results
from repro.verdict.comparison import against_paper
from repro.verdict.table import Table

TABLES = ("table1.json", "table1.md", "report.html")
READERS = {"table1.md": read_markdown, "table1.tex": read_latex, "report.html": read_html}


def disagreements(stored: Any, fresh: Any, place: str = "") -> Iterator[str]:
    """Fields that only `fresh` has are passed over: a later version may have added them."""
    if isinstance(stored, dict) and isinstance(fresh, dict):
        for key in stored:
            yield from disagreements(stored[key], fresh.get(key), f"{place}.{key}".lstrip("."))
    elif isinstance(stored, list) and isinstance(fresh, list) and len(stored) == len(fresh):
        for index, pair in enumerate(zip(stored, fresh, strict=True)):
            yield from disagreements(*pair, f"{place}[{index}]")
    elif isinstance(stored, float) and isinstance(fresh, float):
        if not math.isclose(stored, fresh, rel_tol=1e-9, abs_tol=1e-9):
            yield f"{place} is {stored!r}, and should be {fresh!r}"
    elif stored != fresh:
        yield f"{place} is {stored!r:.60}, and should be {fresh!r:.60}"


def table_problems(results: Results, readme: Path | None) -> list[str]:
    run = results.run
    if problems := [f"{name} is missing" for name in TABLES if not (run.path / name).is_file()]:
        return problems
    fresh, stored = against_paper(results), read_record(Table, run.path / "table1.json")
    wording = {"notes": stored.notes, "headline": stored.headline, "warnings": stored.warnings}
    computed = fresh.model_copy(update=wording).as_json()
    problems = [f"table1.json: {line}" for line in disagreements(stored.as_json(), computed)]
    # Reports of format 1 may have neither a headline nor table1.tex.
    has_all = bool(stored.headline) or fresh.rule.version > 1 or (run.path / "table1.tex").exists()
    for name in ("headline", "warnings") if has_all else ():
        if facts(*getattr(stored, name)) != facts(*getattr(fresh, name)):
            problems.append(f"table1.json: the {name} should say: {' '.join(getattr(fresh, name))}")
    if readme and readme.is_file():
        quoted = (line for line in read_text(readme).splitlines() if line.startswith("> "))
        lead = COMPARABLE if fresh.comparable else NOT_COMPARABLE
        if next(quoted, "") != f"> {lead}" or facts(*quoted) != facts(*fresh.headline):
            problems.append(f"{readme.name}: the headline should say: {lead} {' '.join(fresh.headline)}")
    for name, read in READERS.items():
        if (run.path / name).is_file():
            page = read(read_text(run.path / name))
            problems += [
                f"{name}: {line}" for line in page_problems(page, fresh, stored, name != "table1.tex")
            ]
        elif has_all:
            problems.append(f"{name} is missing")
    return problems


class Verification(NamedTuple):
    checked: list[str]
    problems: list[str]


def _about(results: Results) -> list[str]:
    """What a reader should know, though it is no fault."""
    record, epochs = results.record, results.recipe.train.epochs
    jobs = results.run.own_jobs(record)
    lacking = [folder.label for folder in jobs if not folder.summary(epochs)]
    if lacking:
        state = f"INCOMPLETE: {len(lacking)} of {len(jobs)} jobs have not finished, such as {lacking[0]}"
    elif any(len(m.seeds) < len(record.seeds) for m in results.measured.values()) or not results.measured:
        state = "INCOMPLETE: some jobs have not been scored"
    else:
        state = f"all {len(jobs)} jobs have finished"
    return [f"run: {state}", f"code: {results.origins.describe_code()}"]


def verify_run(path: Path, rescore: Callable[[RunFolder], list[str]] | None) -> Verification:
    """Each step rests on the one before, so the first that fails is the last."""
    with open_run(path, with_models=True) as (run, bag, problems):
        if bag and (problems := problems + hash_problems(bag)):
            return Verification(["hashes: FAILED"], problems)
        checked = [
            "hashes: every file is as the manifest says" if bag else "hashes: a run folder has no manifest"
        ]
        run.record()  # a newer format is refused, and is no failed check

        def passes(step: str, found: list[str], success: str) -> bool:
            checked.append(f"{step}: {'FAILED' if found else success}")
            problems.extend(found)
            return not found

        try:
            results = Results(run)
            checked += _about(results)
            held = " ".join(results.origins.describe_unrecorded()) or "each is as its own record says"
            sound = passes("jobs", stored_run_problems(run, with_models=True), held) and passes(
                "tables",
                table_problems(results, bag and bag / README),
                "computed again from the statistics, and equal",
            )
        except InputError as error:
            sound = passes("tables", [str(error).replace(str(bag or path), str(path))], "")
        if sound and rescore:
            passes("captions", rescore(run), "scored afresh, and equal")
        elif sound:
            checked.append("captions: not scored afresh; --data DIR does that")
        return Verification(checked, problems)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN_OR_ARCHIVE")
    parser.add_argument("--data", type=user_path, metavar="DIR", help="also score the captions afresh")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="say where a caption file lies"
    )


def main(arguments: Namespace) -> int:
    rescore = None
    if arguments.data:
        from repro.cli.rescoring import rescoring_problems

        rescore = partial(rescoring_problems, data=arguments.data, overrides=arguments.set)
    checked, problems = verify_run(arguments.run, rescore)
    print("\n".join(checked))
    return fail(problems)
