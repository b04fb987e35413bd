// Prints the TypeScript SDK's calls per second on the echo server: `rate.cjs IN_FLIGHT COMMAND`.
"use strict";

const assert = require("node:assert");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

/**
 * Keeps calls in flight for a second.
 * @param {Client} client
 * @param {number} inFlight
 * @returns {Promise<number>}
 */
async function rate(client, inFlight) {
  const started = performance.now();
  let calls = 0;
  const caller = async () => {
    for (; performance.now() - started < 1000; calls += 1) {
      const { content } = await client.callTool({ name: "echo", arguments: { text: "hello" } });
      assert(Array.isArray(content) && content[0].text === "hello");
    }
  };
  await Promise.all(Array.from({ length: inFlight }, caller));
  return (calls * 1000) / (performance.now() - started);
}

/** @returns {Promise<void>} */
async function main() {
  const [inFlight, command] = process.argv.slice(2);
  const client = new Client({ name: "bench", version: "1.0.0" });
  await client.connect(new StdioClientTransport({ command }));
  // The first second lets Node.js compile its hot paths.
  await rate(client, Number(inFlight));
  console.log(String(await rate(client, Number(inFlight))));
  await client.close();
}

main();
