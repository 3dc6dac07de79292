"""The WebSocket doors: what they share, and one module for each protocol."""
