"""Tools on MCP servers. Only `desktop` can be imported without loading the SDK."""
