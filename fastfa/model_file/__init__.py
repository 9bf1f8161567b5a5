"""The model file: one .npz with a JSON header and plain arrays. See docs/model-format.md.

``table`` lists what is stored, ``upgrades`` brings older headers up to date, and ``encoding``
writes and reads.
"""

from fastfa.model_file.encoding import load_model, model_path, save_model

__all__ = ["load_model", "model_path", "save_model"]
