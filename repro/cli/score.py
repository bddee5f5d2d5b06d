"""`repro score`: a results file against a COCO caption file."""

from argparse import ArgumentParser, Namespace

from repro.cli.options import names, user_path
from repro.files import json_text
from repro.metrics.evaluate import score


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("references", type=user_path, metavar="REFERENCES.json")
    add("results", type=user_path, metavar="RESULTS.json")
    add("--lang", metavar="L", help="default: en")
    add("--protocol", default="coco", metavar="P", help="coco (default), original (the 2017 code's) or plain")
    add(
        "--tokenizer",
        metavar="T",
        help="treebank, tinysegmenter, whitespace, no-punctuation or none",
    )
    add(
        "--tokenized",
        action="store_true",
        help="the results are the tokenizer's output already, as a run's own captions are",
    )
    add("--metrics", type=names, metavar="A,B", help="default: BLEU and CIDEr, and under coco METEOR")
    add("--subset", action="store_true", help="score only the images that have a result")
    add("--as-is", action="store_true", help="neither normalise nor refuse text: give the toolkit's number")
    add("--json", action="store_true")


def main(arguments: Namespace) -> int:
    result = score(
        arguments.references,
        arguments.results,
        language=arguments.lang,
        protocol=arguments.protocol,
        tokenizer=arguments.tokenizer,
        metrics=arguments.metrics,
        subset=arguments.subset,
        tokenized=arguments.tokenized,
        as_is=arguments.as_is,
    )
    details = result._asdict()
    del details["scores"]
    if arguments.json:
        print(json_text(result.scores | details), end="")
        return 0
    for name, value in result.scores.items():
        print(f"{name:19} {value:.4f}")
    for name, detail in details.items():
        print(f"{name:19} {detail}")
    return 0
