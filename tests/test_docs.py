"""Run the examples in the README, the manual and the docstrings on synthetic speech.

Blocks marked ``python`` or ``sh`` are run. Those marked ``bash`` install, download or need other
programs, and are not.
"""

import doctest
import inspect
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastfa
from fastfa.cli.arguments import build_parser

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


RELEASED = {
    f"{path.stem}-{section.split()[0]}": section
    for path in (ROOT / "tests/released").glob("*.md")
    for section in path.read_text("utf-8").split("\n## ")[1:]
}
TEXTS = {page.name: page.read_text("utf-8") for page in PAGES} | RELEASED
PUBLIC = {name: x for name in fastfa.__all__ if callable(x := getattr(fastfa, name))}


def examples(text):
    return re.findall(r"^```(python|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def readers_folder(voices, trained, tmp_path, monkeypatch):
    """The files that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(voices / "train", "train")
    shutil.copytree(voices / "test", "eval")
    shutil.copy(voices / "trials", "eval.trials")
    shutil.copy(voices / "model.npz", "model.npz")
    for name, path in zip("abc", sorted((voices / "test").rglob("*.wav")), strict=False):
        shutil.copy(path, f"{name}.wav")


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if examples(text)])
def test_examples_run(page, readers_folder, cli):
    names = {"__name__": "__main__"}
    for language, code in examples(TEXTS[page]):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "fastfa"
            cli(*arguments)


def documented():
    """Each public function, class and method, by name."""
    found = dict(PUBLIC)
    for name, kind in PUBLIC.items():
        for method in dir(kind) if isinstance(kind, type) else []:
            member = getattr(kind, method)
            ours = inspect.isroutine(member) and str(getattr(member, "__module__", "")).startswith(
                "fastfa"
            )
            if ours and not method.startswith("_"):
                found[f"{name}.{method}"] = member
    return found


def test_the_examples_in_docstrings_run(readers_folder, trained, rng):
    speakers = np.repeat(np.arange(50), 6)
    vectors = rng.normal(size=(50, 32))[speakers] + rng.normal(size=(300, 32))
    known = {"fastfa": fastfa, "np": np, "model": trained, "vectors": vectors, "speakers": speakers}
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for text, name in {inspect.getdoc(x): name for name, x in documented().items()}.items():
        runner.run(parser.get_doctest(text, dict(known), name, None, 0))
    assert runner.tries > 40
    assert runner.failures == 0


def test_everything_public_has_a_docstring():
    assert [name for name, thing in documented().items() if not inspect.getdoc(thing)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_in_the_manual():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    options = {x.option_strings[-1] for c in commands for x in c._actions if x.option_strings}
    assert [name for name in sorted(options) if name not in text] == []
