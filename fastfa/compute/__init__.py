"""Where passes over the data run: threads, memory, disk and clusters."""
