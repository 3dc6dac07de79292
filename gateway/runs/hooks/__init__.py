"""Runs the app's hooks: around the engine's two seams, and after its events."""
