"""Tell the voices in one recording apart. Nothing here needs a trained system."""
