"""A client on the Python SDK 1, driven by lines of JSON: `client.py legacy URL`."""

import asyncio
import json
import sys

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitRequestParams, ElicitResult


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


async def fill_in(context: object, params: ElicitRequestParams) -> ElicitResult:
    return ElicitResult(action="accept", content={"name": "Ada"})


async def report(progress: float, total: float | None, message: str | None) -> None:
    say(progress=progress)


async def main(url: str) -> None:
    async with (
        streamable_http_client(url) as (read, write, _),
        ClientSession(read, write, elicitation_callback=fill_in) as client,
    ):
        say(revision=(await client.initialize()).protocolVersion)
        while line := await asyncio.to_thread(sys.stdin.readline):
            if call := json.loads(line):
                result = await client.call_tool(**call, progress_callback=report)
                say(**result.model_dump(mode="json", by_alias=True))
            else:
                say(tools=[tool.name for tool in (await client.list_tools()).tools])


match sys.argv[1:]:
    case ["legacy", url]:
        asyncio.run(main(url))
    case _:
        sys.exit(__doc__)
