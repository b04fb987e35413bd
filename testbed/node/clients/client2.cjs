// A client on the TypeScript SDK 2, driven by lines of JSON: `client2.cjs ERA (URL | COMMAND ARG...)`.
"use strict";

const { createInterface } = require("node:readline");
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

/** @param {object} line */
const say = (line) => console.log(JSON.stringify(line));

/** @returns {Promise<void>} */
async function main() {
  const [era, target, ...args] = process.argv.slice(2);
  const env = /** @type {Record<string, string>} */ (process.env);
  const client = new Client(
    { name: "typescript-sdk2", version: "1.0.0" },
    {
      capabilities: { elicitation: {} },
      versionNegotiation: { mode: era === "modern" ? "auto" : "legacy" },
    },
  );
  client.setRequestHandler("elicitation/create", () => ({
    action: "accept",
    content: { name: "Ada" },
  }));
  await client.connect(
    target.startsWith("http://")
      ? new StreamableHTTPClientTransport(new URL(target))
      : new StdioClientTransport({ command: target, args, env }),
  );
  say({ revision: client.getNegotiatedProtocolVersion() });
  for await (const line of createInterface({ input: process.stdin })) {
    const call = JSON.parse(line);
    if (call.name) say(await client.callTool(call, { onprogress: say }));
    else say({ tools: (await client.listTools()).tools.map((tool) => tool.name) });
  }
  await client.close();
}

main();
