// Preload: a listen() call that names no host binds 127.0.0.1 instead of every interface.
//
// Given a host, listen() binds only after a look-up, but the suite reads address() straight away.
// So this binds at once, and hands over the bound handle.
"use strict";

const net = require("node:net");

const listen = net.Server.prototype.listen;

/** @type {(address: string, port: number, family: number) => object | number} */
const bind = Reflect.get(net, "_createServerHandle");

/**
 * @this {import("node:net").Server}
 * @param {...unknown} args
 * @returns {import("node:net").Server}
 */
net.Server.prototype.listen = function (...args) {
  const [port, ...rest] = args;
  const bare = /^\d+$/.test(String(port)) && typeof rest[0] !== "string";
  if (!bare) return Reflect.apply(listen, this, args);
  const handle = bind("127.0.0.1", Number(port), 4);
  if (typeof handle === "number") throw new Error(`cannot bind 127.0.0.1:${port} (${handle})`);
  return Reflect.apply(listen, this, [handle, ...rest.filter((arg) => typeof arg === "function")]);
};
