"""Calling models: which upstream, over which connection, and what to do when it fails."""
