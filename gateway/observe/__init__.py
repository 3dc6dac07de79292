"""Seeing inside: logs, metrics and spans."""
