"""Run the examples in the README and the manual, page by page, on synthetic speech.

Blocks marked ``python`` or ``sh`` are run. Those marked ``bash`` install, download or need other
programs, and are not.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import fastfa
from fastfa.cli.arguments import build_parser

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, voices, trained, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("train").symlink_to(voices / "train")
    Path("eval").symlink_to(voices / "test")
    shutil.copy(voices / "trials", "eval.trials")
    shutil.copy(voices / "model.npz", "model.npz")
    for name, path in zip("abc", sorted((voices / "test").rglob("*.wav")), strict=False):
        shutil.copy(path, f"{name}.wav")
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "fastfa"
            cli(*arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_and_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    options = {x.option_strings[-1] for c in commands for x in c._actions if x.option_strings}
    assert [name for name in sorted({*fastfa.__all__, *options}) if name not in text] == []
