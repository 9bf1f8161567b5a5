"""Kaldi's files: archives, data folders, models and options."""
