"""A server on the Python SDK 2 whose tools need the client's user, model and roots."""

from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.resolve import Elicit, ListRoots, Resolve, Sample
from mcp_types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel

server = MCPServer("python-sdk2-asking", log_level="WARNING")


class Visitor(BaseModel):
    name: str
    drink: str = "tea"


def ask_user() -> Elicit[Visitor]:
    return Elicit("Who is there?", Visitor)


def ask_model() -> Sample:
    question = SamplingMessage(role="user", content=TextContent(type="text", text="weather?"))
    return Sample([question], max_tokens=100)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool()
def interview(
    visitor: Annotated[Visitor, Resolve(ask_user)],
    weather: Annotated[CreateMessageResult, Resolve(ask_model)],
    roots: Annotated[ListRootsResult, Resolve(ask_roots)],
) -> str:
    """Asks all three, and reports the answers."""
    said = weather.content.text if isinstance(weather.content, TextContent) else "nothing"
    return f"{visitor.name}; {visitor.drink}; {said}; {roots.roots[0].uri}"


server.run("stdio")
