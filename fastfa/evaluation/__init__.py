"""Scores to evidence: metrics, confidence intervals and plots."""
