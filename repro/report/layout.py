"""A table as headings, lines and rows of plain text. Each format escapes and draws these.

`verify` holds an archive's table1.md to this layout, so a change here needs a new format version.
"""

from collections.abc import Sequence
from typing import NamedTuple

from repro.recipe.loading import describe_value
from repro.recipe.settings import Metric
from repro.runs.records import DataCheck, Variant
from repro.verdict.table import Cell, JudgedClaim, Table

METRIC_NAMES = {"cider": "CIDEr", "meteor": "METEOR"} | {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}
NOTHING = "-"


class Section(NamedTuple):
    heading: str
    banner: str = ""
    before: Sequence[str] = ()
    columns: Sequence[str] = ()  # each begins with its alignment, < or >
    rows: Sequence[Sequence[str]] = ()
    after: Sequence[str] = ()


class _Layout:
    def __init__(self, table: Table) -> None:
        self.table = table

    def number(self, value: float | None, sign: str = "") -> str:
        return NOTHING if value is None else f"{value * self.table.scale:{sign}z.{self.table.digits}f}"

    def span(self, bounds: Sequence[float] | None, sign: str = "") -> str:
        return " to ".join(self.number(bound, sign) for bound in bounds) if bounds else NOTHING

    def _cell_columns(self, cell: Cell) -> dict[str, str]:
        columns = {"<Row": cell.row, "<Test": cell.language, "<Metric": METRIC_NAMES[cell.metric]}
        columns[">Ours"] = self.number(cell.ours)
        if self.table.other is not None:
            columns[">Other"] = self.number(cell.other)
            columns[">Difference"] = self.number(cell.difference, "+")
            columns[">95% interval"] = self.span(cell.difference_interval, "+")
            columns["<Bootstrap"] = {True: "paired", False: "unpaired", None: NOTHING}[cell.paired]
        else:
            columns[">95% interval"] = self.span(cell.interval)
            if len(self.table.seeds) > 1:
                columns[">Seeds"] = str(len(cell.by_seed or ()))
                columns[">s"] = self.number(cell.seed_deviation)
            columns[">Paper"] = self.number(cell.reported)
            columns[">Difference"] = self.number(cell.difference, "+")
            columns[">Margin"] = self.number(cell.margin)
        return columns | {"<Verdict": cell.verdict}

    def cells(self) -> Section:
        table, cells = self.table, self.table.cells
        title = f"{table.paper}, Table 1" if table.other is None else f"{table.name} against {table.other}"
        banner = "Comparable with the paper." if table.comparable else "Not comparable with the paper:"
        notes = [f"Run: {table.name}." + (f" Scores are times {table.scale}." if table.scale != 1 else "")]
        notes += [] if table.complete else ["The run is not complete: some cells or seeds are missing."]
        notes += [f"{job} failed: {cause}" for job, cause in table.failures.items()]
        notes += table.notes
        if table.other is None:
            notes += [f"Suspect: {c.row}, {METRIC_NAMES[c.metric]}. {c.suspect}" for c in cells if c.suspect]
        notes += dict.fromkeys(f"Signature, {c.language}: {c.signature}" for c in cells if c.signature)
        notes += dict.fromkeys(
            f"The other run's signature, {c.language}: {c.other_signature}"
            for c in cells
            if c.other_signature
        )
        rows = [self._cell_columns(cell) for cell in cells]
        texts = [list(row.values()) for row in rows]
        return Section(f"{title}, on {table.data}", banner, table.reasons, list(rows[0]), texts, notes)

    def _evidence(self, claim: JudgedClaim) -> str:
        if claim.wins is not None:
            return f"{claim.wins} of {claim.of}"
        if claim.ratio is not None:
            return f"{claim.ratio:.2f} of the parameters; {claim.ratio_with_resnet:.2f} with the ResNets"
        if claim.difference is None or claim.metric is None:
            return NOTHING
        against = claim.against if claim.factor is None else f"{claim.factor} x {claim.against}"
        found = f"{self.number(claim.difference, '+')} ({self.span(claim.interval, '+')})"
        pairing = "paired" if claim.paired else "unpaired"
        return f"{METRIC_NAMES[claim.metric]} {found} over {against}, {pairing}"

    def claims(self) -> Section:
        rows = [[claim.text, self._evidence(claim), claim.verdict] for claim in self.table.claims]
        heading = f"The paper's claims, on {self.table.data}"
        return Section(heading, columns=["<Claim", "<Found", "<Verdict"], rows=rows)

    def diagnostics(self) -> Section:
        entries = self.table.diagnostics
        scored = [metric for entry in entries for metric in entry.scores["wrong-images"]]
        metric: Metric = "cider" if "cider" in scored or not scored else scored[0]
        known: dict[tuple[Variant, Metric], str] = {
            ("wrong-images", metric): f">{METRIC_NAMES[metric]}, wrong images",
            ("true-english", metric): f">{METRIC_NAMES[metric]}, true English",
            ("native-meteor", "meteor"): ">METEOR, own language",
        }
        extras = {key: title for key, title in known.items() if any(key[0] in e.scores for e in entries)}
        rows = [
            [
                *(entry.row, entry.language, f"{entry.test_images:,}"),
                ", ".join(map(str, entry.selected_epochs)),
                *(self.number(entry.scores.get(name, {}).get(which)) for name, which in extras),
                *(f"{entry.unknown_word_rate:.1%}", str(entry.cut_off)),
            ]
            for entry in entries
        ]
        columns = ["<Row", "<Test", ">Images", ">Epoch", *extras.values(), ">Unknown words", ">Cut off"]
        return Section("Diagnostics, outside the table", columns=columns, rows=rows)


def data_checks(checks: Sequence[DataCheck]) -> Section:
    rows = [[c.what, f"{c.ours:,}", f"{c.theirs:,}", "differs" if c.cause else "equal"] for c in checks]
    causes = [f"Likely cause: {cause}." for cause in dict.fromkeys(c.cause for c in checks) if cause]
    return Section(
        "The data, beside the authors' counts", "", (), ["<Count", ">Ours", ">Theirs", "<Check"], rows, causes
    )


def sections(table: Table) -> list[Section]:
    layout = _Layout(table)
    if table.other is not None:
        rows = [[d.key, describe_value(d.ours), describe_value(d.other)] for d in table.settings_that_differ]
        rest = [Section("Settings that differ", columns=["<Setting", "<Ours", "<Other"], rows=rows)]
    else:
        rest = [layout.claims(), layout.diagnostics(), data_checks(table.data_checks)]
    return [layout.cells(), *(section for section in rest if section.rows)]
