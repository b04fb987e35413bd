// A host of the one server in a configuration file, on the TypeScript SDK: `host.cjs FILE`.
// It makes each `tools/call` that it reads, and prints a line with the result or the error.
"use strict";

const { readFileSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const {
  StreamableHTTPClientTransport,
} = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

/** @returns {Promise<void>} */
async function main() {
  const [entry] = Object.values(JSON.parse(readFileSync(process.argv[2], "utf8")).mcpServers);
  const client = new Client({ name: "bench", version: "1.0.0" });
  await client.connect(
    entry.url
      ? new StreamableHTTPClientTransport(new URL(entry.url))
      : new StdioClientTransport(entry),
  );
  for await (const line of createInterface({ input: process.stdin })) {
    const call = client.callTool(JSON.parse(line).params);
    console.log(JSON.stringify(await call.catch((error) => ({ error: String(error) }))));
  }
  await client.close();
}

main();
