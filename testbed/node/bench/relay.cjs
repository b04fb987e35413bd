// The least that a gateway on Node.js could do over stdio: `relay.cjs COMMAND`.
// It parses and reprints each line, and writes once for all the lines of one read.
"use strict";

const { spawn } = require("node:child_process");

/**
 * @param {import("node:stream").Readable} from
 * @param {import("node:stream").Writable} to
 * @returns {void}
 */
function relay(from, to) {
  let rest = "";
  from.setEncoding("utf8").on("data", (text) => {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    to.write(lines.map((line) => `${JSON.stringify(JSON.parse(line))}\n`).join(""));
  });
  from.on("end", () => to.end());
}

const server = spawn(process.argv[2], { stdio: ["pipe", "pipe", "inherit"] });
relay(process.stdin, server.stdin);
relay(server.stdout, process.stdout);
