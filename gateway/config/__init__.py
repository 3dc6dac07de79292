"""The settings: their schema, their sources, and keeping their secrets out of text."""
