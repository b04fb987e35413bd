"""A server on the Python SDK 1: `server.py [streamable-http PORT | sse PORT]`."""

import os
import sys

from mcp.server.fastmcp import FastMCP

server = FastMCP("python-sdk1", host="127.0.0.1", log_level="WARNING")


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
        server.settings.port = int(port)
        server.run("streamable-http")
    case ["sse", port]:
        server.settings.port = int(port)
        server.run("sse")
    case _:
        sys.exit(__doc__)
