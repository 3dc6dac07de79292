"""A small MCP server, which mcp.toml has the gateway start."""

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("notes", log_level="WARNING")
notes = ["Buy tea."]


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def list_notes() -> str:
    """Show all notes."""
    return "\n".join(notes)


@server.tool()
def add_note(text: str) -> str:
    """Add a note."""
    notes.append(text)
    return "Added."


server.run()
