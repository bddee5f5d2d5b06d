#!/usr/bin/env python3
"""Writes the documents' tables, numbers and figures from what was measured in results/.

scripts/update_docs.py [DATA]

In a page, the text between <!--NAME--> and <!--/--> is replaced. Each study also gets its table1.md.
The table without the unknown word needs Multi30K's references, and is left as it is without DATA.
"""

import json
import re
import sys
from collections.abc import Sequence
from copy import copy
from dataclasses import fields, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np

from repro.experiment.plan import RecordedImages, recorded_experiment
from repro.metrics.cider import Cider
from repro.metrics.registry import METRICS
from repro.report.drawing import figure_bytes, our_style
from repro.report.formats import render
from repro.report.loading import checked_results
from repro.report.plots import claims_plot
from repro.report.wording import claim_texts, comparison_table, number, paper_data, span
from repro.store.bag import open_run
from repro.store.results import Measured, Results
from repro.verdict.statistics import Contrast, bootstrap
from repro.verdict.table import Cell, Diagnostics, Interval, JudgedClaim, Table

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]
STUDIES = sorted(path.parent.name for path in ROOT.glob("results/*/archive.zip"))
CYCLE = "flickr9k-cycle"
CYCLE_VARIANTS = "flickr9k-cycle-variants"
TOKENS = "flickr9k-tokens"
TOKENS_VARIANTS = "flickr9k-tokens-variants"
OTHER_WEIGHTS = "flickr9k-tokens-a1"
JAPANESE = "flickr1800-japanese"
SEEN_SEEDS = {CYCLE: 3, TOKENS: 5}  # how many the study of variants had shown before the rule was chosen
FIRST_ADDED_SEED = 8  # of the "+" rows, whose number of seeds was fixed after the earlier ones had been seen
FIRST_ROWS = ("trans", "soft-attn", "dual-attn", "cycle-attn")
MARKER = re.compile(r"<!--([\w-]+)-->(.*?)<!--/-->", re.DOTALL)
NEEDS_DATA = "unknown-deleted"
Row = dict[str, str]  # by the column's title


def archive(study: str) -> Path:
    return ROOT / "results" / study / "archive.zip"


@cache
def results_of(study: str) -> Results:
    with checked_results(archive(study)) as results:
        return results


@cache
def judged(*studies: str) -> Table:
    return comparison_table(*map(results_of, studies))


@cache
def judged_from_seed(study: str, first: int) -> Table:
    results = copy(results_of(study))
    per_seed = [field.name for field in fields(Measured) if field.name not in ("image_ids", "signature")]
    results.measured = {}
    for key, measured in results_of(study).measured.items():
        start = sum(seed < first for seed in measured.seeds)
        kept = {name: getattr(measured, name)[start:] for name in per_seed}
        results.measured[key] = replace(measured, **kept)
    return comparison_table(results)


def cell_of(table: Table, row: str, language: str, metric: str = "cider") -> Cell:
    return next(c for c in table.cells if (c.row, c.language, c.metric) == (row, language, metric))


def diagnostics_of(table: Table, row: str) -> Diagnostics:
    return next(entry for entry in table.diagnostics if entry.row == row)


def contrast(first: Measured, second: Measured) -> Contrast:
    estimates = bootstrap(first, "cider"), bootstrap(second, "cider")
    assert estimates[0] and estimates[1]
    return Contrast(estimates[0], estimates[1])


def markdown(rows: Sequence[Row]) -> str:
    titles = list(rows[0])
    is_numeric = [all(re.match(r"[-+]?\d|$", row[title]) for row in rows) for title in titles]
    rule = "|" + "|".join("--:" if numeric else "---" for numeric in is_numeric) + "|"
    header, *lines = (f"| {' | '.join(line)} |" for line in [titles, *(row.values() for row in rows)])
    return "\n".join(["", "", header, rule, *lines, "", ""])


def with_deviation(table: Table, cell: Cell) -> str:
    return f"{number(table, cell.ours)}±{number(table, cell.seed_deviation)}"


def difference(table: Table, value: float | None, interval: Interval | None, label: str = "") -> str:
    if interval is None:
        return "Collapsed"
    return f"{number(table, value, '+')} ({label}{span(table, interval, '+')})"


def finding(table: Table, claim: JudgedClaim, label: str = "") -> str:
    ours, interval, _ = claim_texts(table, claim)
    return f"{ours} ({label}{interval})"


def paper_1_table(metrics: Sequence[str]) -> str:
    """Ours and the paper's have rows of their own, since their second languages differ."""
    rows = []
    for source, table in ("Ours", judged(TOKENS)), ("Paper", judged(JAPANESE)):
        for name, language in dict.fromkeys((cell.row, cell.language) for cell in table.cells):
            model = "Monolingual" if name == language else "Bilingual"
            row = {"Source": source, "Language": table.titles.languages[language], "Model": model}
            for metric in metrics:
                cell = cell_of(table, name, language, metric)
                printed = number(table, cell.reported) + ("†" if cell.suspect else "")
                row[METRICS[metric].title] = with_deviation(table, cell) if source == "Ours" else printed
            rows.append(row)
    return markdown(rows)


def paper_2_table(metrics: Sequence[str]) -> str:
    table = judged(CYCLE)
    rows = []
    for name in dict.fromkeys(cell.row for cell in table.cells):
        row = {"Model": table.titles.rows[name], "Seeds": str(cell_of(table, name, "de").seeds)}
        for metric in metrics:
            cell = cell_of(table, name, "de", metric)
            row[f"{METRICS[metric].title}, ours"] = with_deviation(table, cell)
            row[f"{METRICS[metric].title}, paper"] = number(table, cell.reported)
        rows.append(row)
    return markdown(rows)


def claims_table(study: str) -> str:
    table = judged(study)
    rows = []
    for claim, unseen in zip(table.claims, judged_from_seed(study, SEEN_SEEDS[study]).claims, strict=True):
        if claim.kind == "comparison":
            other_verdict = "" if unseen.verdict == claim.verdict else f", {unseen.verdict}"
            row = {"Claim": claim.text, "Ours": finding(table, claim), "Verdict": claim.verdict}
            if claim.reported_difference is not None:
                row["Paper"] = claim_texts(table, claim)[2]
            row["Unseen seeds only"] = finding(table, unseen) + other_verdict
            rows.append(row)
    return markdown(rows)


def alignment_table() -> str:
    table = judged(CYCLE)
    columns = {
        "cycle": "Cycle distance",
        "cycle_uniform": "Control: uniform",
        "cycle_other_image": "Control: other image",
        "entropy_regions": "Entropy",
    }
    rows = []
    for entry in table.diagnostics:
        if entry.cycle_distance is not None:
            losses = {title: f"{entry.test_losses[name]:.2f}" for name, title in columns.items()}
            rows.append({"Model": table.titles.rows[entry.row], **losses})
    return markdown(rows)


def unknown_deleted_table(data: Path) -> str:
    with open_run(archive(CYCLE)) as (run, _):
        corpus = recorded_experiment(run, data).read_corpus(RecordedImages(run.image_digests()))
    german = corpus.datasets["de"]
    cider = Cider(german.references("test"))
    order = np.argsort([str(id) for id in german.image_ids("test")])

    def without_unknown(row: str) -> Measured:
        measured = results_of(CYCLE).measured[row, "de"]
        rescored = cider.per_image(measured.captions[0])[order]
        np.testing.assert_allclose(rescored, measured.statistics[0]["cider"], atol=1e-6)
        captions = ([caption.replace("<unk>", "") for caption in seed] for seed in measured.captions)
        return replace(measured, statistics=[{"cider": cider.per_image(seed)[order]} for seed in captions])

    table = judged(CYCLE)
    deleted = {name: without_unknown(name) for name in FIRST_ROWS}
    rows = []
    for name in FIRST_ROWS:
        lead = contrast(deleted["cycle-attn"], deleted[name])
        row = {
            "Model": table.titles.rows[name],
            "Captions with `<unk>`": f"{diagnostics_of(table, name).unknown_caption_rate:.0%}",
            "CIDEr": number(table, cell_of(table, name, "de").ours),
            "With `<unk>` deleted": number(table, lead.second.mean),
            "Cycle-Attn's lead, with it deleted": ""
            if name == "cycle-attn"
            else difference(table, lead.value, lead.interval),
        }
        rows.append(row)
    return markdown(rows)


def english_cider(row: str) -> float:
    """Return the English decoder's validation CIDEr at the selected epoch, as a mean over seeds."""
    measured = results_of(CYCLE_VARIANTS).measured[row, "de"]
    seeds = zip(measured.histories, measured.summaries, strict=True)
    return fmean(epochs[summary.selected_epoch - 1].validation["english_cider"] for epochs, summary in seeds)


def fine_tuning_table() -> str:
    table = judged(CYCLE_VARIANTS)
    gains = {
        variant.row: difference(table, variant.difference, variant.interval) for variant in table.variants
    }
    rows = []
    for mode, name in ("fixed", "cycle-attn"), ("joint", "cycle-joint"), ("literal", "cycle-literal"):
        row = {
            "`cycle.english`": f"`{mode}`",
            "German test CIDEr": number(table, cell_of(table, name, "de").ours),
            "Difference": gains.get(name, ""),
            "English validation CIDEr": number(table, english_cider(name)),
            "Cycle distance": f"{diagnostics_of(table, name).cycle_distance:.3f}",
        }
        rows.append(row)
    return markdown(rows)


def released_code_table() -> str:
    table = judged(TOKENS_VARIANTS)
    rows = []
    for variant in table.variants:
        language = str(variant.language)
        row = {
            "Released code's setting": "Beam 1"
            if "decode.beam" in variant.settings
            else "One update an epoch",
            "Model": table.titles.rows[variant.of],
            "Language": table.titles.languages[language],
            "CIDEr without it": number(table, cell_of(table, variant.of, language).ours),
            "CIDEr with it": number(table, cell_of(table, variant.row, language).ours),
            "Difference": difference(table, variant.difference, variant.interval),
        }
        rows.append(row)
    return markdown(rows)


def paper_1_texts() -> dict[str, str]:
    table, japanese = judged(TOKENS), judged(JAPANESE)
    measured = results_of(TOKENS).measured
    in_german = contrast(measured["en+de", "de"], measured["de", "de"])
    both_weights = judged(OTHER_WEIGHTS, TOKENS_VARIANTS)
    weights = cell_of(both_weights, "en", "en")
    return {
        "paper-1": paper_1_table(results_of(TOKENS).paper.metrics),
        "paper-1-short": paper_1_table(["bleu4", "cider"]),
        "paper-1-claims": claims_table(TOKENS),
        "wins": str(table.claims[2].wins),
        "wins-in-variants": str(judged(TOKENS_VARIANTS).claims[2].wins),
        "parameters": f"{table.claims[3].ratio_with_resnet:.0%}",
        "kept-in-english": claim_texts(table, table.claims[0])[0],
        "kept-in-german": claim_texts(table, table.claims[1])[0],
        "loss-in-german": difference(table, in_german.value, in_german.interval),
        "kept-beside-japanese": finding(japanese, japanese.claims[0]),
        "kept-in-japanese": finding(japanese, japanese.claims[1]),
        "released-code": released_code_table(),
        "weights": f"from {number(table, weights.other)} to {number(table, weights.ours)}",
        "weights-gain": difference(table, weights.difference, weights.difference_interval),
        "weights-p": f"{weights.p_value:.3f}",
    }


def paper_2_texts() -> dict[str, str]:
    table = judged(CYCLE)
    dual, trans = (results_of(CYCLE).measured[row, "de"] for row in ("dual-attn", "trans"))
    steps = [abs(b.cider - a.cider) for history in dual.histories for a, b in pairwise(history[-4:])]
    unknown = [diagnostics_of(table, row).unknown_caption_rate for row in FIRST_ROWS]
    added = judged_from_seed(CYCLE, FIRST_ADDED_SEED)
    before, after = (number(table, english_cider(row)) for row in ("cycle-attn", "cycle-literal"))
    return {
        "paper-2": paper_2_table(results_of(CYCLE).paper.metrics),
        "paper-2-short": paper_2_table(["bleu4", "cider"]),
        "paper-2-claims": claims_table(CYCLE),
        "cycle-gain": finding(table, table.claims[0], "95% CI "),
        "plus-gain": claim_texts(table, table.claims[2])[0],
        "plus-seeds": str(cell_of(table, "cycle-attn+", "de").seeds),
        "added-seeds": f"{finding(added, added.claims[1])}, which is {added.claims[1].verdict}",
        "same-as-trans": f"{np.mean(np.array(dual.captions) == np.array(trans.captions)):.0%}",
        "epoch-noise": f"{table.scale * fmean(steps):.1f}",
        "alignment": alignment_table(),
        "unknown-rates": f"{100 * min(unknown):.0f} to {max(unknown):.0%}",
        "fine-tuning": fine_tuning_table(),
        "english-destroyed": f"from {before} to {after}",
    }


def gpu_texts() -> dict[str, str]:
    check = json.loads((ROOT / "results/gpu_check.json").read_bytes())
    steps = {name: step.get("result") for name, step in check["steps"].items()}
    workloads = []
    for name, seconds in steps["benchmark"].items():
        sides = ("Fused", "ours"), ("PyTorch", "peer"), ("Stock", "stock")
        times = {f"{title}, ms": f"{1000 * seconds[side]:.1f}" for title, side in sides}
        ratio = f"{seconds['ours'] / seconds['peer']:.2f}"
        workloads.append({"Workload": f"`{name}`", **times, "Fused / PyTorch": ratio})
    busy = [seconds["kernels"] / seconds["wall"] for seconds in steps["kernels"].values()]
    texts = {
        "gpu-commit": check["commit"][:7],
        "gpu-benchmark": markdown(workloads),
        "gpu-busy": f"{100 * min(busy):.0f} to {max(busy):.0%}",
    }
    for paper, recipe in enumerate(("artificial-tokens", "cycle-attn"), 1):
        rates = steps["jobs_on_one_gpu"][recipe]
        texts[f"minutes-{paper}"] = f"{steps['projection'][recipe]['minutes_without_early_stopping']:.0f}"
        texts[f"four-jobs-{paper}"] = f"{rates['4'] / rates['1']:.1f}"
    return texts


def departures_table(paper: str) -> str:
    rows = []
    for departure in paper_data("departures", paper)["departure"]:
        row = {
            "Departure": f"{departure['number']}. {departure['topic']}",
            "The paper says": departure["paper"],
        }
        if "code" in departure:
            row["The code does"] = departure["code"]
        setting = f" (`{departure['setting']}`)" if "setting" in departure else ""
        rows.append(row | {"We do": departure["ours"] + setting})
    return markdown(rows)


def claims_figure(study: str) -> str:
    """The last line has the numbers that are drawn, since each Matplotlib draws them differently."""
    table = judged(study)
    with our_style():
        figure = claims_plot(table)
        assert figure
        drawing = figure_bytes(figure, "svg").decode()
    drawn = (f"{claim.verdict} {finding(table, claim)}" for claim in table.claims if claim.interval)
    return f"{drawing}<!-- {'; '.join(drawn)} -->\n"


def documents(data: Path | None) -> dict[Path, str]:
    """Return what each generated file should hold."""
    texts = paper_1_texts() | paper_2_texts() | gpu_texts()
    texts["departures-1"] = departures_table("artificial-tokens")
    texts["departures-2"] = departures_table("cycle-attn")
    if data:
        texts[NEEDS_DATA] = unknown_deleted_table(data)

    def filled(marked: re.Match[str]) -> str:
        name = marked[1]
        return marked[0] if name == NEEDS_DATA and not data else f"<!--{name}-->{texts[name]}<!--/-->"

    files = {page: MARKER.sub(filled, page.read_text(encoding="utf-8")) for page in PAGES}
    for study in STUDIES:
        files[archive(study).with_name("table1.md")] = render(judged(study), "markdown")
    for study in CYCLE, TOKENS:
        files[archive(study).with_name("claims.svg")] = claims_figure(study)
    return files


if __name__ == "__main__":
    for path, text in documents(Path(sys.argv[1]) if sys.argv[1:] else None).items():
        path.write_text(text, encoding="utf-8")
