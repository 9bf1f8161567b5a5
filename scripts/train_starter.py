"""Train the model in the package, on the LibriSpeech cut that docs/accuracy.md describes.

python -m scripts.train_starter TRAIN -o fastfa/starter.npz

Its large arrays are rounded, and the file is compressed, to keep it under 10 MB.
"""

import argparse

import numpy as np

import fastfa

_LARGE = 50_000  # values
_BITS = {"loadings_": 5, "covariances_": 11, "precisions_": 11}  # of the mantissa; otherwise 14


def rounded(array: np.ndarray, bits: int) -> np.ndarray:
    mantissas, exponents = np.frexp(array)
    return np.ldexp(np.round(mantissas * 2**bits) / 2**bits, exponents).astype(array.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("-o", "--output", required=True)
    options = parser.parse_args()
    fastfa.Verifier(copies=3).fit(options.train).save(options.output)
    with np.load(options.output) as saved:
        arrays = dict(saved)
    for name, array in arrays.items():
        if array.size > _LARGE:
            arrays[name] = rounded(array, _BITS.get(name.rpartition("/")[2], 14))
    np.savez_compressed(options.output, **arrays)
    print(fastfa.load(options.output).describe())


if __name__ == "__main__":
    main()
