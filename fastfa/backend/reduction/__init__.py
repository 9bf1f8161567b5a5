"""Linear maps that come before a PLDA: whitening, LDA, WCCN and HLDA."""
