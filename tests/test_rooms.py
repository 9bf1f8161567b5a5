"""Imports point one way, from each room to those below it."""

import ast
from pathlib import Path

import pytest

import fastfa

PACKAGE = Path(fastfa.__file__).parent
# From the top down. A room is a folder or a module of the package.
ROOMS = """
    __main__ cli experiments tasks loading by_sex verifier facade verdict model_file system
    evaluation backend embeddings gmm features synthetic io compute files convergence estimator
    base errors printable version
""".split()
FOR_EXPERIMENTS = {"fastfa", "fastfa.base", "fastfa.files", "fastfa.evaluation.plots"}


def imported_by(room):
    """The package's modules that a room imports anywhere, even inside a function."""
    files = (
        (PACKAGE / room).rglob("*.py") if (PACKAGE / room).is_dir() else [PACKAGE / f"{room}.py"]
    )
    found = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            for alias in node.names:
                folder = PACKAGE.parent / node.module.replace(".", "/")
                is_module = alias.name in [path.stem for path in folder.glob("*.py")]
                found.add(f"{node.module}.{alias.name}" if is_module else node.module)
    return {name for name in found if name.split(".")[0] == "fastfa"}


def test_every_room_has_its_place():
    present = {path.stem for path in PACKAGE.iterdir()} - {
        "__init__",
        "__pycache__",
        "py",
        "starter",
    }
    assert present == set(ROOMS)


@pytest.mark.parametrize("room", [room for room in ROOMS if room != "experiments"])
def test_a_room_imports_only_those_below_it(room):
    below = {f"fastfa.{name}" for name in ROOMS[ROOMS.index(room) :]}
    assert {".".join(name.split(".")[:2]) for name in imported_by(room)} - below == set()


def test_the_experiments_use_the_public_api():
    others = {name for name in imported_by("experiments") if "experiments" not in name}
    assert others - FOR_EXPERIMENTS == set()
