"""Imports point one way, from each layer to those below it."""

import ast
from pathlib import Path

import pytest

import fastfa

PACKAGE = Path(fastfa.__file__).parent
# From the top down. A layer is a folder or a module of the package.
LAYERS = """
    __main__ cli experiments tasks loading by_sex verifier system model_file training inference
    diarisation calibration backend evaluation embeddings gmm features synthetic io compute files
    convergence spans estimator base outcomes errors printable version
""".split()
FOR_EXPERIMENTS = {"fastfa", "fastfa.base", "fastfa.files", "fastfa.evaluation.plots"}


def imported_by(layer):
    """The package's modules that a layer imports anywhere, even inside a function."""
    files = (
        (PACKAGE / layer).rglob("*.py") if (PACKAGE / layer).is_dir() else [PACKAGE / f"{layer}.py"]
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


def test_every_layer_has_its_place():
    present = {path.stem for path in PACKAGE.iterdir()} - {
        "__init__",
        "__pycache__",
        "py",
        "starter",
    }
    assert present == set(LAYERS)


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer != "experiments"])
def test_a_layer_imports_only_those_below_it(layer):
    below = {f"fastfa.{name}" for name in LAYERS[LAYERS.index(layer) :]}
    assert {".".join(name.split(".")[:2]) for name in imported_by(layer)} - below == set()


def test_the_experiments_use_the_public_api():
    others = {name for name in imported_by("experiments") if "experiments" not in name}
    assert others - FOR_EXPERIMENTS == set()
