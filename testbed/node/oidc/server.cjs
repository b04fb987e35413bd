// oidc-provider on a loopback port, guarding an MCP server that lies behind it.
//
// usage: server.cjs PORT UPSTREAM_PORT [CLIENT_ID PUBLIC_KEY_PEM]...
//
// A request for /forget makes /mcp refuse every token that it has seen. Each grant is logged as a line.
"use strict";

const { createPublicKey } = require("node:crypto");
const http = require("node:http");
const { Provider } = require("oidc-provider");

const [port, upstreamPort, ...signers] = process.argv.slice(2);
const origin = `http://127.0.0.1:${port}`;
const resource = `${origin}/mcp`;
const metadataPath = "/.well-known/oauth-protected-resource/mcp";

const machine = { grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };
/** @type {import("oidc-provider").ClientMetadata[]} */
const clients = [{ ...machine, client_id: "with:secret", client_secret: "a b+c%d:e&f" }];
for (let at = 0; at < signers.length; at += 2) {
  const keys = [createPublicKey(signers[at + 1]).export({ format: "jwk" })];
  clients.push({ ...machine, client_id: signers[at], token_endpoint_auth_method: "private_key_jwt", jwks: { keys } });
}

const provider = new Provider(origin, {
  clients,
  scopes: ["openid", "offline_access", "tools"],
  enabledJWA: { clientAuthSigningAlgValues: ["ES256", "ES384", "ES512", "EdDSA", "RS256"] },
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "tools", accessTokenFormat: "opaque" }),
    },
  },
});
provider.on("grant.success", (context) => console.log(`granted ${context.oidc.params?.grant_type}`));
provider.on("grant.revoked", () => console.log("revoked"));
const authorizationServer = provider.callback();

/** @type {Set<string>} */
const seen = new Set();
/** @type {Set<string>} */
let forgotten = new Set();

/**
 * @param {http.IncomingMessage} request
 * @returns {Promise<boolean>}
 */
async function admits(request) {
  const [scheme, value = ""] = (request.headers.authorization ?? "").split(" ");
  const token = (await provider.AccessToken.find(value)) ?? (await provider.ClientCredentials.find(value));
  if (!token || forgotten.has(value) || token.aud !== resource || token.scope !== "tools") return false;
  seen.add(value);
  return scheme === (token.jkt ? "DPoP" : "Bearer");
}

/**
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 * @returns {Promise<void>}
 */
async function serve(request, response) {
  if (request.url === metadataPath) {
    response.end(JSON.stringify({ resource, authorization_servers: [origin], scopes_supported: ["tools"] }));
  } else if (request.url === "/forget") {
    forgotten = new Set(seen);
    response.end();
  } else if (request.url !== "/mcp") {
    await authorizationServer(request, response);
  } else if (await admits(request)) {
    const { method, headers } = request;
    const relay = http.request({ host: "127.0.0.1", port: upstreamPort, path: "/mcp", method, headers }, (reply) => {
      response.writeHead(reply.statusCode ?? 502, reply.headers).flushHeaders();
      reply.pipe(response);
    });
    request.pipe(relay.on("error", () => response.destroy()));
  } else {
    response.writeHead(401, { "www-authenticate": `Bearer resource_metadata="${origin}${metadataPath}"` }).end();
  }
}

http.createServer(serve).listen(Number(port), "127.0.0.1");
