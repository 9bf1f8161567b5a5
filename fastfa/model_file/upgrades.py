"""Bring the header of an older model file up to date, one version at a time."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from fastfa.base import Array

VERSION = 3

Node = dict[str, Any]  # an object of the header that has a "class"


def upgraded(tree: Any, version: int, arrays: Mapping[str, Array]) -> Any:
    """A header's model as the present version would hold it."""
    for older in range(version, VERSION):
        tree = _from_the_leaves(partial(_UPGRADES[older], arrays=arrays), tree)
    return tree


def _from_the_leaves(upgrade: Callable[[Node], None], tree: Any) -> Any:
    if isinstance(tree, list):
        return [_from_the_leaves(upgrade, item) for item in tree]
    if isinstance(tree, dict):
        tree = {key: _from_the_leaves(upgrade, item) for key, item in tree.items()}
        if "class" in tree:
            upgrade(tree)
    return tree


def _from_version_1(node: Node, arrays: Mapping[str, Array]) -> None:
    """Version 1 had fixed places for two embeddings, and trained a back end's options in place."""
    match node["class"]:
        case "Verifier":
            defaults = {"embedding": "ivector", "covariance": "whitened", "scoring": "plda"}
            for option, default in defaults.items():
                if node[option] == default:  # which is None now
                    node[option] = None
            if "scorer_" in node:
                _name_branches(node["scorer_"], node["extractor_"] is not None)
                node["scorer_"]["made_by"] = node["extractor_"] and node["extractor_"]["identity"]
        case "Extractor":
            ivector, lvm = node.pop("ivector"), node.pop("lvm")
            embeddings = zip(("vectors", "lvm"), filter(None, [ivector, lvm]), strict=False)
            node.update(embeddings={"named": dict(embeddings)}, keeps_occupancy=lvm is not None)
            loadings = (arrays[x["loadings_"]["array"]] for x in (ivector, lvm) if x)
            digest = hashlib.sha256(b"".join(x.tobytes() for x in loadings))
            node["identity"] = digest.hexdigest()[:20]
        case "Scorer":
            node.update(weights=node.pop("weights_"), calibration=node.pop("calibration_"))
        case "VectorBackend" if "whitener_" in node:
            _separate_trained(node, "reduction")
            _separate_trained(node, "plda")
        case "TiedPLDA" | "SupervectorPLDA":
            _separate_trained(node, "plda")
        case "KaldiBackend":
            node["plda_"] = node.pop("plda")


def _name_branches(scorer: Node, has_extractor: bool) -> None:
    scorer["branches"] = []
    for array, backend in zip(("vectors", "lvm"), scorer.pop("backends"), strict=False):
        name = "ivector" if has_extractor else "vectors"
        if backend["class"] in ("TiedPLDA", "PLDABank", "SupervectorPLDA"):
            name = "lvm"
        branch = {"class": "Branch", "name": name, "embedding": array, "backend": backend}
        scorer["branches"].append(branch)


def _separate_trained(node: Node, key: str) -> None:
    """Move a trained step to ``key_``, and leave its options under ``key``."""
    trained = node[f"{key}_"] = node[key]
    if trained is not None:
        node[key] = {name: value for name, value in trained.items() if not name.endswith("_")}


def _from_version_2(node: Node, arrays: Mapping[str, Array]) -> None:
    """A roster had hashes of names, and a scorer held the parts of its calibration side by side."""
    match node["class"]:
        case "Roster":  # each hash was -1 if training had no speakers
            node["of_recordings"] = bool((arrays[node.pop("tags")["array"]] < 0).all())
        case "Quality" if "duration" in node["terms_"]:  # which was only a note of a choice
            node["terms_"].remove("duration")
        case "Scorer":
            keys = "by_condition", "quality", "limits", "held_out"
            parts = {f"{key}_": node.pop(key, None) for key in keys}
            if parts["quality_"] and parts["quality_"]["terms_"] == ["score"]:
                parts["quality_"] = None
            if by_duration := node["calibration"]:
                node["calibration"] = {"class": "Calibrator", "bend": 2.0, **parts}
                node["calibration"]["by_duration_"] = by_duration


_UPGRADES = {1: _from_version_1, 2: _from_version_2}
