"""Samples to frames: MFCC, deltas, voice activity detection and normalisation."""
