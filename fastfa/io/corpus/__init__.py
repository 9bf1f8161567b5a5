"""Sets of recordings: folders, manifests, and the kinds of recording in them."""
