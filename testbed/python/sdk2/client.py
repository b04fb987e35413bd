"""A client on the Python SDK 2, driven by lines of JSON: `client.py ERA (URL | COMMAND ARG...)`."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.types import ElicitRequestParams, ElicitResult


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


async def fill_in(context: object, params: ElicitRequestParams) -> ElicitResult:
    return ElicitResult(action="accept", content={"name": "Ada"})


async def report(progress: float, total: float | None, message: str | None) -> None:
    say(progress=progress)


async def main(era: str, target: str, *args: str) -> None:
    local = StdioServerParameters(command=target, args=list(args), env=dict(os.environ))
    async with Client(
        target if target.startswith("http://") else local,
        mode="auto" if era == "modern" else "legacy",
        elicitation_callback=fill_in,
    ) as client:
        say(revision=client.protocol_version)
        while line := await asyncio.to_thread(sys.stdin.readline):
            if call := json.loads(line):
                result = await client.call_tool(**call, progress_callback=report)
                say(**result.model_dump(mode="json", by_alias=True))
            else:
                say(tools=[tool.name for tool in (await client.list_tools()).tools])


asyncio.run(main(*sys.argv[1:]))
