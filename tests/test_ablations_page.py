"""The examples of docs/ablations.md run as they are printed."""

import re
import shlex
from pathlib import Path

from tests.support import load, run_cli

PAGE = (Path(__file__).parents[1] / "docs/ablations.md").read_text(encoding="utf-8")


def test_the_examples(tmp_path, monkeypatch, capsys, without_figures):
    monkeypatch.chdir(tmp_path)
    trained, printed = [], ""
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        else:
            if code.startswith("PYTHONPATH=. "):
                monkeypatch.syspath_prepend(tmp_path)
            result = run_cli(*shlex.split(code.partition("repro ")[2]))
            assert result.code == 0, result.err
            printed += result.err
            trained.append(re.findall(r"(\S+), seed 1, epoch 1:", result.err))
    assert trained == [["english", "dual-attn", "cycle-attn", "weight-low"], ["gated"]]
    assert "entropy loss" in printed and "failed their self-check" not in printed
    variants = load(tmp_path / "runs/sweep/table1.json")["variants"]
    assert [each["row"] for each in variants] == ["weight-low", "beam-1", "gated"]
    assert len(capsys.readouterr().out.splitlines()) == 10
