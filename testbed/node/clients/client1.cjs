// A client on the TypeScript SDK 1, driven by lines of JSON: `client1.cjs legacy COMMAND ARG...`.
"use strict";

const { createInterface } = require("node:readline");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

/** @param {object} line */
const say = (line) => console.log(JSON.stringify(line));

/** @returns {Promise<void>} */
async function main() {
  const [command, ...args] = process.argv.slice(3);
  const env = /** @type {Record<string, string>} */ (process.env);
  const client = new Client(
    { name: "typescript-sdk1", version: "1.0.0" },
    { capabilities: { elicitation: {} } },
  );
  client.setRequestHandler(ElicitRequestSchema, () => ({
    action: "accept",
    content: { name: "Ada" },
  }));
  // This SDK tells only its transport which revision was agreed.
  const transport = Object.assign(new StdioClientTransport({ command, args, env }), {
    /** @param {string} revision */
    setProtocolVersion: (revision) => say({ revision }),
  });
  await client.connect(transport);
  /**
   * @param {{ name: string }} call
   * @returns {Promise<number>}
   */
  const textLength = async (call) => {
    const { content } = await client.callTool(call, undefined, { timeout: 600_000 });
    return /** @type {{ text: string }[]} */ (content)[0].text.length;
  };
  for await (const line of createInterface({ input: process.stdin })) {
    const call = JSON.parse(line);
    if (Array.isArray(call)) say({ lengths: await Promise.all(call.map(textLength)) });
    else if (call.name) say(await client.callTool(call, undefined, { onprogress: say }));
    else say({ tools: (await client.listTools()).tools.map((tool) => tool.name) });
  }
  await client.close();
}

main();
