"""A server on the Python SDK 2: `server.py [streamable-http PORT | sse PORT]`."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("python-sdk2", log_level="WARNING")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two integers."""
    return a + b


@server.tool()
def echo(text: str) -> str:
    """Returns the text."""
    return text


@server.tool()
def pid() -> int:
    """Returns the process id."""
    return os.getpid()


@server.resource("test://greeting")
def greeting() -> str:
    return "hello"


@server.prompt()
def greet(name: str) -> str:
    return f"Say hello to {name}."


match sys.argv[1:]:
    case []:
        server.run("stdio")
    case ["streamable-http", port]:
        server.run("streamable-http", host="127.0.0.1", port=int(port))
    case ["sse", port]:
        server.run("sse", host="127.0.0.1", port=int(port))
    case _:
        sys.exit(__doc__)
