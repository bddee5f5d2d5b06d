"""Whether the numbers and verdicts that a page shows are the computed ones. Its wording is its own."""

import re
from collections.abc import Iterator, Sequence
from typing import get_args

from repro.files import printable
from repro.report.columns import MARKS, METRIC_NAMES, Columns, Row, data_check
from repro.report.reading import Page
from repro.verdict.table import ClaimVerdict, Problem, Table, Verdict

VERDICTS = [
    *get_args(Verdict),
    *get_args(ClaimVerdict),
    *get_args(Problem),
    "equal",
    "differs",
    "inside",
    "outside",
]
NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?"
FACT = re.compile(rf"{NUMBER}|\b(?:not )?(?:{'|'.join(VERDICTS)}|comparable)\b|[{''.join(MARKS.values())}]")
NAMES = ("Row", "Test", "Metric", "Claim", "Count")  # the columns that say what a row is about
Subject = tuple[str, ...]


def facts(*texts: str) -> list[str]:
    """The numbers, verdicts and marks, in order."""
    return FACT.findall(" ".join(texts).lower())


def _subject(row: Row) -> Subject:
    return tuple(" ".join(printable(row[title]).split()) for title in NAMES if title in row)


def _computed(table: Table) -> dict[Subject, Row]:
    columns = Columns(table)
    known: dict[Subject, Row] = {}
    rows = [
        *columns.lines(),
        *map(columns.diagnostics, table.diagnostics),
        *map(columns.cell, table.cells),
        *map(data_check, table.data_checks),
    ]
    for claim in table.claims:
        row = columns.claim(claim)
        factor = claim.factor if claim.difference is not None else None
        rows.append(row | {"Found": f"{row['Ours']} {factor or ''}"})  # a column of released reports
    for row in rows:
        known.setdefault(_subject(row), {}).update(row)
    return known


def _table_problems(page: Page, table: Table, whole: bool) -> Iterator[str]:
    computed, seen = _computed(table), set()
    for titles, *rows in filter(None, page.tables):
        if not set(titles) & set(NAMES):  # the provenance, or sample captions
            continue
        for texts in rows:
            shown = dict(zip(titles, texts, strict=False))
            subject, place = _subject(shown), ", ".join(_subject(shown))
            if subject not in computed or len(texts) != len(shown):
                yield f"the line for {place} is not one of this run"
                continue
            for title in (title for title in titles if title not in NAMES):
                right = computed[subject].get(title, "nothing")
                if facts(shown.get(title, "")) != facts(right):
                    yield f"{place}: {title} is {shown.get(title)}, and should be {right}"
                seen.add((*subject, title))
    for cell in table.cells:
        place_of = cell.row, cell.language, METRIC_NAMES[cell.metric]
        if cell.ours is not None and not {place_of, (*place_of, "Ours")} & seen:
            yield f"it does not show {', '.join(place_of)}"
    for claim in table.claims if whole else ():
        if (*_subject({"Claim": claim.text}), "Verdict") not in seen:
            yield f"it does not show the verdict on: {claim.text}"


def _contains(whole: Sequence[str], part: Sequence[str]) -> bool:
    return any(whole[start : start + len(part)] == part for start in range(len(whole) - len(part) + 1))


def page_problems(page: Page, fresh: Table, stored: Table, whole: bool) -> Iterator[str]:
    """`stored` has the sentences as they were worded. `whole` is false for a page with Table 1 alone."""
    yield from _table_problems(page, fresh, whole)
    said = facts(page.prose)
    verdict = "comparable" if fresh.comparable else "not comparable"
    if re.findall(r"((?:not )?comparable) with the paper", page.prose.lower())[:1] != [verdict]:
        yield f"it does not say that the run is {verdict}"
    passages = {
        "headline": [verdict, *stored.headline],
        "warnings": stored.warnings,
        "reasons": fresh.reasons,
        "notes": stored.notes,
        "signatures": [*dict.fromkeys(f"{c.language}: {c.signature}" for c in fresh.cells if c.signature)],
    }
    for name, sentences in passages.items() if whole else ():
        if not _contains(said, facts(*map(printable, sentences))):
            yield f"a number or verdict in its {name} is not the computed one"
