"""A stdio server on the Python SDK 2, whose tools and resource change on request."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("changing", log_level="WARNING")


@server.resource("test://greeting")
def greeting() -> str:
    return "hello"


def extra() -> str:
    """Exists only after a change."""
    return "extra"


@server.tool()
async def change(context: Context) -> str:
    """Adds a tool, and reports the resource as updated."""
    server.add_tool(extra)
    await context.notify_tools_changed()
    await context.notify_resource_updated("test://greeting")
    return "changed"


server.run("stdio")
