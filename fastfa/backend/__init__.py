"""Vectors to scores: whitening, reductions, PLDA, normalisation and calibration."""
