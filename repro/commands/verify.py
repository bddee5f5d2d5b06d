"""`repro verify`: do the tables follow from the stored statistics, and those from the stored captions?"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from repro.errors import InputError
from repro.files import file_digest, read_text
from repro.records import read_record
from repro.report.checking import facts, page_problems
from repro.report.reading import read_html, read_latex, read_markdown
from repro.runs.bag import hash_problems, open_run
from repro.runs.folder import RunFolder
from repro.runs.results import Results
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


def table_problems(run: RunFolder) -> list[str]:
    results = Results(run)
    problems = [f"{name} is missing" for name in TABLES if not (run.path / name).is_file()]
    for (row, language), measured in results.measured.items():
        for folder in (run.job(row, seed) for seed in measured.seeds):
            captions, expected = folder.captions_file(language), folder.statistics(language)
            if not captions.is_file() or file_digest(captions) != expected.captions_sha256:
                problems.append(f"{captions.relative_to(run.path)} is not the file that was scored")
    if problems:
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


def verify_run(path: Path, rescore: Callable[[RunFolder], list[str]] | None) -> Verification:
    """Each step rests on the one before, so the first that fails is the last."""
    with open_run(path, with_models=True) as (run, bag, problems):
        if bag and (problems := problems + hash_problems(bag)):
            return Verification(["hashes: FAILED"], problems)
        checked = [
            "hashes: every file is as the manifest says" if bag else "hashes: a run folder has no manifest"
        ]
        run.record()  # a newer format is refused, and is no failed check
        try:
            problems = table_problems(run)
        except InputError as error:
            problems = [str(error).replace(str(bag or path), str(path))]
        checked.append(
            "tables: FAILED" if problems else "tables: computed again from the statistics, and equal"
        )
        if problems:
            return Verification(checked, problems)
        if rescore is None:
            return Verification([*checked, "captions: not scored afresh; --data DIR does that"], [])
        problems = rescore(run)
        return Verification(
            [*checked, "captions: FAILED" if problems else "captions: scored afresh, and equal"], problems
        )
