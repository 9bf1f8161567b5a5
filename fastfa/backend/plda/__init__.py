"""The kinds of PLDA, those imported from Kaldi and pyannote, and adaptation to a new domain."""
