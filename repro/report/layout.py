"""A comparison as headings, lines and tables of plain text. Each format escapes and draws these.

`verify` holds an archive's table1.md to this layout, so a change here needs a new format version.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from repro.recipe.loading import describe_value
from repro.report.comparison import Cell, Comparison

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
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    def number(self, value: float | None, sign: str = "") -> str:
        scale, digits = self.comparison["scale"], self.comparison["digits"]
        return NOTHING if value is None else f"{value * scale:{sign}z.{digits}f}"

    def span(self, bounds: Sequence[float] | None, sign: str = "") -> str:
        return " to ".join(self.number(bound, sign) for bound in bounds) if bounds else NOTHING

    def _cell_columns(self, cell: Cell) -> dict[str, str]:
        columns = {"<Row": cell["row"], "<Test": cell["language"], "<Metric": METRIC_NAMES[cell["metric"]]}
        columns[">Ours"] = self.number(cell["ours"])
        if "other" in self.comparison:
            pairing = {True: "paired", False: "unpaired", None: NOTHING}[cell["paired"]]
            columns |= {
                ">Other": self.number(cell["other"]),
                ">Difference": self.number(cell["difference"], "+"),
            }
            columns |= {">95% interval": self.span(cell["difference_interval"], "+"), "<Bootstrap": pairing}
        else:
            columns[">95% interval"] = self.span(cell["interval"])
            if len(self.comparison["seeds"]) > 1:
                columns |= {
                    ">Seeds": str(len(cell["by_seed"] or ())),
                    ">s": self.number(cell["seed_deviation"]),
                }
            columns |= {
                ">Paper": self.number(cell["reported"]),
                ">Difference": self.number(cell["difference"], "+"),
            }
            columns[">Margin"] = self.number(cell["margin"])
        return columns | {"<Verdict": cell["verdict"]}

    def table(self) -> Section:
        whole, cells = self.comparison, self.comparison["cells"]
        title = (
            f"{whole['name']} against {whole['other']}" if "other" in whole else f"{whole['paper']}, Table 1"
        )
        banner = "Comparable with the paper." if whole["comparable"] else "Not comparable with the paper:"
        notes = [
            f"Run: {whole['name']}." + (f" Scores are times {whole['scale']}." if whole["scale"] != 1 else "")
        ]
        notes += [] if whole["complete"] else ["The run is not complete: some cells or seeds are missing."]
        notes += [f"{job} failed: {cause}" for job, cause in whole["failures"].items()]
        notes += whole["notes"]
        if "other" not in whole:
            notes += [
                f"Suspect: {c['row']}, {METRIC_NAMES[c['metric']]}. {c['suspect']}"
                for c in cells
                if c["suspect"]
            ]
        for key, label in ("signature", "Signature"), ("other_signature", "The other run's signature"):
            notes += dict.fromkeys(f"{label}, {c['language']}: {c[key]}" for c in cells if c.get(key))
        rows = [self._cell_columns(cell) for cell in cells]
        return Section(
            f"{title}, on {whole['data']}",
            banner,
            whole["reasons"],
            list(rows[0]),
            [list(r.values()) for r in rows],
            notes,
        )

    def _evidence(self, claim: dict[str, Any]) -> str:
        if "wins" in claim:
            return f"{claim['wins']} of {claim['of']}"
        if "ratio" in claim:
            return (
                f"{claim['ratio']:.2f} of the parameters; {claim['ratio_with_resnet']:.2f} with the ResNets"
            )
        if "difference" not in claim:
            return NOTHING
        against = f"{claim['factor']} x {claim['against']}" if "factor" in claim else claim["against"]
        found = f"{self.number(claim['difference'], '+')} ({self.span(claim['interval'], '+')})"
        pairing = "paired" if claim["paired"] else "unpaired"
        return f"{METRIC_NAMES[claim['metric']]} {found} over {against}, {pairing}"

    def claims(self) -> Section:
        rows = [
            [claim["text"], self._evidence(claim), claim["verdict"]] for claim in self.comparison["claims"]
        ]
        heading = f"The paper's claims, on {self.comparison['data']}"
        return Section(heading, columns=["<Claim", "<Found", "<Verdict"], rows=rows)

    def diagnostics(self) -> Section:
        entries = self.comparison["diagnostics"]
        scored = [metric for entry in entries for metric in entry["scores"]["wrong-images"]]
        metric = "cider" if "cider" in scored or not scored else scored[0]
        extras = {
            ("wrong-images", metric): f">{METRIC_NAMES[metric]}, wrong images",
            ("true-english", metric): f">{METRIC_NAMES[metric]}, true English",
            ("native-meteor", "meteor"): ">METEOR, own language",
        }
        extras = {
            key: title for key, title in extras.items() if any(key[0] in entry["scores"] for entry in entries)
        }
        rows = [
            [
                *(entry["row"], entry["language"], f"{entry['test_images']:,}"),
                ", ".join(map(str, entry["selected_epochs"])),
                *(self.number(entry["scores"].get(name, {}).get(which)) for name, which in extras),
                *(f"{entry['unknown_word_rate']:.1%}", str(entry["cut_off"])),
            ]
            for entry in entries
        ]
        columns = ["<Row", "<Test", ">Images", ">Epoch", *extras.values(), ">Unknown words", ">Cut off"]
        return Section("Diagnostics, outside the table", columns=columns, rows=rows)


def data_checks(checks: Sequence[dict[str, Any]]) -> Section:
    rows = [
        [c["what"], f"{c['ours']:,}", f"{c['theirs']:,}", "differs" if c["cause"] else "equal"]
        for c in checks
    ]
    causes = [f"Likely cause: {cause}." for cause in dict.fromkeys(c["cause"] for c in checks) if cause]
    return Section(
        "The data, beside the authors' counts", "", (), ["<Count", ">Ours", ">Theirs", "<Check"], rows, causes
    )


def sections(comparison: Comparison) -> list[Section]:
    layout = _Layout(comparison)
    if "other" in comparison:
        rows = [
            [d["key"], describe_value(d["ours"]), describe_value(d["other"])]
            for d in comparison["settings_that_differ"]
        ]
        rest = [Section("Settings that differ", columns=["<Setting", "<Ours", "<Other"], rows=rows)]
    else:
        rest = [layout.claims(), layout.diagnostics(), data_checks(comparison["data_checks"])]
    return [layout.table(), *(section for section in rest if section.rows)]
