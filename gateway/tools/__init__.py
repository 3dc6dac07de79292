"""Where tools come from. To the engine they all look the same."""
