"""A recording's profile: what mean normalisation throws away, and what shows its condition.

Its columns are the long-term spectrum and pitch, whose number depends on the front end, and then
``CHANNEL_MEASURES`` that depend mostly on the room, the noise and the line.
"""

from fastfa.base import Array
from fastfa_kernels import profile as kernels

MISFITS = 2  # the last measures, which the extractor fills in from the UBM
CHANNEL_MEASURES = kernels.CHANNEL_MEASURES + MISFITS


def profile_size(cepstra: int) -> int:
    """The number of columns."""
    return 2 * cepstra + 1 + CHANNEL_MEASURES


def measured_part(profiles: Array) -> Array:
    """The columns of (R, P) that come from the audio alone, and not from the UBM."""
    return profiles[:, :-MISFITS]


def misfit_part(profiles: Array) -> Array:
    """The columns of (R, P) that say how badly the UBM fits. They are a view, to be filled in."""
    return profiles[:, -MISFITS:]


def channel_part(profiles: Array) -> Array:
    """The columns of (R, P) that depend mostly on the room, the noise and the line."""
    return profiles[:, -CHANNEL_MEASURES:]
