"""The two halves of a Verifier: from a corpus to vectors, and from vectors to scores."""
