"""Prints the Python SDK's calls per second on the echo server: `rate.py IN_FLIGHT COMMAND`."""

import asyncio
import sys
from time import perf_counter

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def rate(client: Client, in_flight: int, seconds: float) -> float:
    started = perf_counter()

    async def caller() -> int:
        calls = 0
        while perf_counter() - started < seconds:
            [content] = (await client.call_tool("echo", {"text": "hello"})).content
            assert isinstance(content, TextContent) and content.text == "hello"
            calls += 1
        return calls

    calls = await asyncio.gather(*(caller() for _ in range(in_flight)))
    return sum(calls) / (perf_counter() - started)


async def main(in_flight: str, command: str) -> None:
    async with Client(StdioServerParameters(command=command)) as client:
        # The first calls also list the tools.
        await rate(client, int(in_flight), 0.2)
        print(await rate(client, int(in_flight), 1))


asyncio.run(main(*sys.argv[1:]))
