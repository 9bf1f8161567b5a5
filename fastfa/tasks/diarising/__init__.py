"""Work on conversations. ``task.py`` has the steps of ``diarise``."""
