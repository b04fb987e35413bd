"""A host of the one server in a configuration file, on the Python SDK: `host.py FILE`.

It makes each `tools/call` that it reads, and prints a line with the result or the error.
"""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters


async def main(file: str) -> None:
    [entry] = json.loads(Path(file).read_text())["mcpServers"].values()
    async with Client(entry.get("url") or StdioServerParameters(**entry)) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                reply = (await client.call_tool(**json.loads(line)["params"])).model_dump_json()
            except Exception as error:  # noqa: BLE001 - any failure is an outcome
                reply = json.dumps({"error": str(error)})
            print(reply, flush=True)


asyncio.run(main(*sys.argv[1:]))
