"""Runs live here, apart from any connection. Doors only subscribe to them and send commands."""
