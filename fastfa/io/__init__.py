"""Audio, corpora, trials, Kaldi files and model files."""
