"""Downloads, against a loopback server that has small files of the real names and layouts."""

import gzip
import hashlib
import io
import re
import shutil
import socket
import sys
import threading
import tomllib
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from urllib.parse import urlsplit

import pytest
import tomli_w

from repro.data import download
from repro.data.scenes import scenes_folder
from repro.data.selection import TRIAL_IMAGES
from repro.experiment.synthetic import paper_sizes
from repro.files import atomic_path, configs_folder, remove_unfinished
from repro.papers import load_recipe
from tests.papers.test_data_check import NAMES, SHARED, coco
from tests.support import DEMO_VISION, WITHOUT_JAVA, load, run_cli, save, sets, write_coco_images

pytestmark = pytest.mark.usefixtures("without_figures")
SMALL = [*DEMO_VISION, *sets("train.epochs=1", "model.units=4")]
TOKENS = ["artificial-tokens", *SMALL, *sets("split.validation=2", "split.test=2")]
CYCLE = ["cycle-attn", *SMALL, *WITHOUT_JAVA, *sets("vision.grid=2", "model.attention=4", "model.encoder=4")]
YJ, CAPTIONS = "yjcaptions26k.zip", "annotations_trainval2014.zip"
PAGE = b"<!DOCTYPE html><html>Sign in</html>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, first = self.path.rpartition("/")[2], int(self.headers.get("Range", "bytes=0-")[6:-1])
        faults, whole = self.server.faults[name], self.server.files.get(self.path)
        fault = self.server.outage or (faults.pop(0) if faults else None)
        self.server.requests.append((name, first))
        if whole is None or isinstance(fault, int):
            self.send_error(fault or 404)
            return
        first = 0 if fault in ("page", "no ranges") else first
        body = {"page": PAGE, "other bytes": whole + b"!", "half a picture": whole[:-200]}.get(fault, whole)[
            first:
        ]
        self.send_response(206 if first else 200)
        if fault != "early end":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("drop", "early end") else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The bytes of each file, by the end of its address."""
    root, scenes = tmp_path_factory.mktemp("published"), scenes_folder(30)
    save(root / "annotations/captions_train2014.json", coco(NAMES, ["A dog, a cat."]))
    save(root / "yjcaptions26k_clean.json", coco(SHARED, ["犬がいます。"]))
    write_coco_images(root / "train2014", NAMES.values())
    shutil.copytree(scenes / "scenes", root / "flickr30k-images")
    members = {CAPTIONS: "annotations", YJ: "yjcaptions26k_clean.json", "train2014.zip": "train2014"}
    for name, member in (members | {"flickr30k-images.zip": "flickr30k-images"}).items():
        shutil.make_archive(root / name.removesuffix(".zip"), "zip", root, member)
    files = {path.name: path.read_bytes() for path in [*root.glob("*.zip"), *root.glob("train2014/*")]}
    for path in (scenes / "multi30k").glob("data/*/*/*"):
        name, raw = path.relative_to(scenes / "multi30k").as_posix(), path.read_bytes()
        files |= {name: raw} if path.suffix == ".txt" else {f"{name}.gz": gzip.compress(raw)}
    return files


def point_at(port, published, manifest):
    """Write the shipped list of downloads with our host and our files' hashes. Return what to serve."""
    sources, served = tomllib.loads((configs_folder() / "sources/downloads.toml").read_text()), {}

    def local(url):
        return f"http://127.0.0.1:{port}{urlsplit(url).path}"

    def serve(url, name):
        served[urlsplit(url).path] = published[name]
        return len(published[name]), hashlib.sha256(published[name]).hexdigest()

    for source in [*sources["captions"].values(), *sources["images"].values()]:
        source["url"] = local(source["url"])
        source["bytes"], source["sha256"] = serve(source["url"], source["url"].rpartition("/")[2])
    images, text = sources["images"]["train2014"], sources["multi30k"]
    images["each"], text["url"], images["mean_bytes"] = local(images["each"]), local(text["url"]), 1000
    for name in NAMES.values():
        serve(images["each"] + name, name)
    text["files"] = {name: serve(text["url"] + name, name) for name in text["files"] if name in published}
    manifest.write_text(tomli_w.dumps(sources))
    return served


@pytest.fixture
def server(published, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = point_at(server.server_port, published, tmp_path / "downloads.toml")
        server.faults, server.requests, server.outage = defaultdict(list), [], None
        monkeypatch.setenv("REPRO_DOWNLOADS", str(tmp_path / "downloads.toml"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "RETRY", download.RETRY.new(backoff_max=0.01))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_paper_1_from_an_empty_folder_through_every_passing_fault(server, tmp_path):
    server.faults |= {
        YJ: ["drop", "early end"] * 3,
        CAPTIONS: [429, 503, "page", "drop", "no ranges"],
        NAMES[1]: ["half a picture", *[503] * 10],
    }
    result = run_cli("run", *TOKENS, "--yes")
    assert result.code == 0, result.err
    assert sorted(path.name for path in (tmp_path / "data/train2014").iterdir()) == [
        NAMES[id] for id in SHARED
    ]
    starts = [first for name, first in server.requests if name == YJ]
    assert len(starts) == 7 and starts == sorted(set(starts))
    server.requests.clear()
    assert run_cli("fetch", *TOKENS[:1], *TOKENS[3:]).code == 0 and server.requests == []


def test_the_released_code_takes_the_whole_zip_and_leaves_it_packed(server, tmp_path):
    assert run_cli("run", "artificial-tokens-released-code", *TOKENS[1:], "--yes").code == 0
    assert {name for name, _ in server.requests} == {YJ, CAPTIONS, "train2014.zip"}
    assert not (tmp_path / "data/train2014").exists()


def test_paper_2_needs_the_flag_for_the_mirror(server, tmp_path):
    server.faults |= {"val.de.gz": ["drop", 503, 429, "page"], "flickr30k-images.zip": ["drop", "page"]}
    run_cli("run", *CYCLE, "--yes").refuses("non-commercial", "--flickr-mirror", "30 images")
    assert "flickr30k-images.zip" not in dict(server.requests)
    assert run_cli("run", *CYCLE, "--yes", "--flickr-mirror").code == 0
    assert load(tmp_path / "runs/cycle-attn/run.json")["status"] == "finished"


def test_without_consent_nothing_is_requested(server, monkeypatch):
    run_cli("run", *TOKENS).refuses(YJ, CAPTIONS, "26,500 images", "26.5 MB can be downloaded", "--yes")
    for answer, code in ("\n", 2), ("y\n", 0):
        assert server.requests == []
        terminal = io.StringIO(answer)
        terminal.isatty = lambda: True
        monkeypatch.setattr(sys, "stdin", terminal)
        assert run_cli("run", *TOKENS).code == code


def test_one_question_covers_both_papers(server, tmp_path, monkeypatch):
    for name, *options in TOKENS, CYCLE:
        settings = [value for flag, value in pairwise(options) if flag == "--set"]
        (tmp_path / f"{name}.toml").write_text(tomli_w.dumps(load_recipe(name, settings).settings()))
    terminal = io.StringIO("y\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", terminal)
    both = "run", "artificial-tokens.toml", "cycle-attn.toml", "--device", "cpu"
    run_cli(*both).refuses("artificial-tokens and cycle-attn lack", YJ, "val.de.gz", "--flickr-mirror")
    assert server.requests == []
    result = run_cli(*both, "--flickr-mirror")
    assert result.code == 0 and result.err.count("Download them?") == 1
    assert result.out.count("Table 1, on") == 2


@pytest.mark.parametrize(
    ("faults", "phrase"),
    [([404], "HTTP 404"), ([503] * 9999, "HTTP 503"), (["page"] * 4, "a web page")],
)
def test_a_lasting_fault_leaves_no_file_and_the_next_try_goes_on(server, tmp_path, faults, phrase):
    server.faults[YJ] = list(faults)
    run_cli("run", *TOKENS, "--yes").refuses(phrase, f"data/{YJ}")
    server.faults.clear()
    assert [path.name for path in (tmp_path / "data").glob("*.zip")] == [CAPTIONS]
    assert run_cli("run", *TOKENS, "--yes").code == 0
    assert [name for name, _ in server.requests].count(CAPTIONS) == 1


def test_a_wrong_checksum_can_be_accepted_by_name(server, published, tmp_path):
    server.faults[YJ] = ["other bytes"]
    digest = hashlib.sha256(published[YJ] + b"!").hexdigest()
    run_cli("run", *TOKENS, "--yes").refuses("second-hand", f"--accept-checksum {digest}")
    assert not (tmp_path / "data" / YJ).exists()
    assert run_cli("run", *TOKENS, "--yes", "--accept-checksum", digest).code == 0
    assert [name for name, _ in server.requests].count(YJ) == 1


@pytest.mark.parametrize(
    ("recipe", "files"),
    [(TOKENS, [YJ, CAPTIONS, "data/train2014"]), (CYCLE, ["task1/raw/val.de.gz", "data/flickr30k-images"])],
)
def test_with_no_network_it_says_which_files_to_put_where(server, published, tmp_path, recipe, files):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        point_at(deaf.getsockname()[1], published, tmp_path / "downloads.toml")
        run_cli("run", *recipe, "--yes").refuses("Connection refused", "put these files there", *files)


def test_a_lasting_outage_ends_the_whole_download(server, tmp_path):
    server.outage = 503
    wanted = [
        download.Download(f"http://127.0.0.1:{server.server_port}/{n}", tmp_path / str(n), 9)
        for n in range(99)
    ]
    server.files |= {f"/{n}": b"" for n in range(99)}
    assert "HTTP 503" in download.Downloader().get_all(wanted)[0]
    assert len(dict(server.requests)) <= download.PARALLEL


def test_a_download_replaces_no_file_of_the_users(server, tmp_path):
    (tmp_path / "data").mkdir()
    browsers = tmp_path / "data" / f"{YJ}.part"
    browsers.write_bytes(b"a browser's unfinished download")
    link = tmp_path / "data" / CAPTIONS
    link.symlink_to(tmp_path / "unmounted")
    run_cli("fetch", *TOKENS[:1], *TOKENS[3:]).refuses("broken link")
    assert link.is_symlink() and (tmp_path / "data" / YJ).exists()
    assert browsers.read_bytes() == b"a browser's unfinished download"


def test_only_our_own_unfinished_files_are_removed(tmp_path):
    theirs = tmp_path / ".notes.tmp"
    theirs.touch()
    with pytest.raises(FileNotFoundError), atomic_path(tmp_path / "table.json") as ours:
        ours.touch()
        remove_unfinished(tmp_path)
    assert list(tmp_path.glob("*")) == [theirs]


def test_a_short_file_and_a_truncated_image_say_what_to_do(server, tmp_path):
    server.faults[YJ] = ["half a picture"]
    run_cli("run", *TOKENS, "--yes").refuses("it is short, with")
    server.faults[NAMES[1]] = ["half a picture"] * 4
    run_cli("run", *TOKENS, "--yes").refuses(f"kept as {NAMES[1]}.unverified", "image editor")


@pytest.mark.parametrize("recipe", ["artificial-tokens", "artificial-tokens-released-code"])
def test_a_trial_downloads_only_its_own_images(server, tmp_path, monkeypatch, recipe):
    monkeypatch.setitem(TRIAL_IMAGES, "train", 2)
    result = run_cli("run", recipe, *TOKENS[1:], "--trial", "--yes")
    assert result.code == 0 and "ok      download: " in result.out, result
    used = load(tmp_path / f"runs/{recipe}-trial/images.json")
    assert {name for name, _ in server.requests} == {YJ, CAPTIONS, *used} and len(used) < len(NAMES)


def test_doctor_without_the_data_gives_the_totals_in_a_screenful(server, tmp_path, monkeypatch):
    small = {
        key: size.model_copy(update={"images": [300, 9, 9]})
        for key, size in paper_sizes("cycle-attn").items()
    }
    monkeypatch.setattr("repro.experiment.synthetic.paper_sizes", lambda paper: small)
    one, three = (run_cli("doctor", *CYCLE, "--ops", "stock", "--seeds", seeds) for seeds in (1, 3))
    assert three.code == 1 and len(three.out.splitlines()) < 20 and "127.0.0.1" not in three.out
    assert all(f"in all, {topic}: " in three.out for topic in ("download", "disk", "memory", "time"))
    disk = [float(re.search(r"disk: needs ([\d.]+) MB", result.out)[1]) for result in (one, three)]
    assert 2 < disk[1] / disk[0] <= 3 and server.requests == [] and not (tmp_path / "runs").exists()
