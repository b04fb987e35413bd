// Preload: a listen() call that names no host binds 127.0.0.1 instead of every interface.
"use strict";

const { Server } = require("node:net");

const listen = Server.prototype.listen;

/**
 * @this {import("node:net").Server}
 * @param {...unknown} args
 * @returns {import("node:net").Server}
 */
Server.prototype.listen = function (...args) {
  const [port, ...rest] = args;
  const bare = /^\d+$/.test(String(port)) && typeof rest[0] !== "string";
  const given = rest.filter((arg) => arg !== undefined);
  return Reflect.apply(listen, this, bare ? [Number(port), "127.0.0.1", ...given] : args);
};
