"""Transcripts, as Whisper's JSON or as subtitles, and the speakers' names on them."""
