"""The text of each column, by its title. `verify` reads titles back, so a released one keeps its meaning."""

from collections.abc import Sequence

from repro.settings import Metric
from repro.store.records import DataCheck, Variant
from repro.verdict.table import Cell, Diagnostics, JudgedClaim, Table

METRIC_NAMES = {"cider": "CIDEr", "meteor": "METEOR"} | {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}
MARKS = {"above": "↑", "below": "↓", "inconclusive": "?", "not judged": "!", "suspect": "†"}
NOTHING = "-"
Row = dict[str, str]  # by the column's title


class Columns:
    def __init__(self, table: Table) -> None:
        self.table = table

    def number(self, value: float | None, sign: str = "") -> str:
        return NOTHING if value is None else f"{value * self.table.scale:{sign}z.{self.table.digits}f}"

    def span(self, bounds: Sequence[float] | None, sign: str = "") -> str:
        return " to ".join(self.number(bound, sign) for bound in bounds) if bounds else NOTHING

    def mark(self, cell: Cell) -> str:
        return MARKS.get(cell.verdict, "") if self.table.comparable else ""

    def _in_table_1(self, cell: Cell) -> str:
        spread = "" if cell.seed_deviation is None else f"±{self.number(cell.seed_deviation)}"
        paper = "" if cell.reported is None else f" ({self.number(cell.reported)})"
        return f"{self.mark(cell)}{self.number(cell.ours)}{spread}{paper}"

    def lines(self) -> list[Row]:
        """Table 1 in the paper's shape."""
        lines: dict[tuple[str, str], Row] = {}
        for cell in self.table.cells:
            line = lines.setdefault((cell.row, cell.language), {"Row": cell.row, "Test": cell.language})
            line[METRIC_NAMES[cell.metric]] = self._in_table_1(cell)
        return list(lines.values())

    def cell(self, cell: Cell) -> Row:
        return {
            "Row": cell.row,
            "Test": cell.language,
            "Metric": METRIC_NAMES[cell.metric],
            "Ours": self.number(cell.ours),
            "95% interval": self.span(cell.interval),
            "Seeds": str(len(cell.by_seed or ())),
            "s": self.number(cell.seed_deviation),
            "Paper": self.number(cell.reported),
            "Difference": self.number(cell.difference, "+"),
            "Margin": self.number(cell.margin),
            "Verdict": cell.verdict,
        }

    def cell_of_two_runs(self, cell: Cell) -> Row:
        return {title: self.cell(cell)[title] for title in ("Row", "Test", "Metric", "Ours")} | {
            "Other": self.number(cell.other),
            "Difference": self.number(cell.difference, "+"),
            "95% interval": self.span(cell.difference_interval, "+"),
            "Images": {True: "paired", False: "unpaired", None: NOTHING}[cell.paired],
            "Verdict": cell.verdict,
        }

    def _found(self, claim: JudgedClaim) -> str:
        if claim.wins is not None:
            return f"{claim.wins} of {claim.of}"
        if claim.ratio is not None:
            return f"{claim.ratio:.2f}, or {claim.ratio_with_resnet:.2f} with ResNets"
        if claim.difference is None:
            return NOTHING
        return f"{self.number(claim.difference, '+')} ({self.span(claim.interval, '+')})"

    def claim(self, claim: JudgedClaim) -> Row:
        place = {True: " (outside)", False: " (inside)", None: ""}[claim.excludes_reported]
        return {
            "Claim": claim.text,
            "Verdict": claim.verdict,
            "Ours": self._found(claim),
            "Paper": self.number(claim.reported_difference, "+") + place,
            "Detectable": self.number(claim.detectable),
        }

    def diagnostics(self, entry: Diagnostics) -> Row:
        scored = list(entry.scores["wrong-images"])
        metric: Metric = "cider" if "cider" in scored or not scored else scored[0]

        def score(variant: Variant, metric: Metric) -> str:
            return self.number(entry.scores.get(variant, {}).get(metric))

        return {
            "Row": entry.row,
            "Test": entry.language,
            "Images": f"{entry.test_images:,}",
            "Epoch": ", ".join(map(str, entry.selected_epochs)),
            "Distinct captions": ", ".join(f"{count:,}" for count in entry.distinct_captions),
            f"{METRIC_NAMES[metric]}, wrong images": score("wrong-images", metric),
            f"{METRIC_NAMES[metric]}, true English": score("true-english", metric),
            "METEOR, own language": score("native-meteor", "meteor"),
            "Cycle distance": NOTHING if entry.cycle_distance is None else f"{entry.cycle_distance:.4f}",
            "Unknown words": f"{entry.unknown_word_rate:.1%}",
            "Cut off": str(entry.cut_off),
        }


def data_check(check: DataCheck) -> Row:
    verdict = "differs" if check.cause else "equal"
    return {"Count": check.what, "Ours": f"{check.ours:,}", "Theirs": f"{check.theirs:,}", "Check": verdict}
