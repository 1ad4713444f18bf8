// A certified OpenID provider on loopback: node provider.js PORT CARBON_URL PEOPLE.json
// Each start has a new signing key. The file of people is read afresh for every token.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, carbon, people] = process.argv.slice(2);
const person = (subject) => JSON.parse(readFileSync(people, "utf8"))[subject];
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const issuer = `http://127.0.0.1:${port}`;
const client_secret = process.env.CLIENT_SECRET;

const provider = new Provider(issuer, {
  clients: [
    { client_id: "carbon", client_secret, redirect_uris: [`${carbon}/oidc/callback`] },
    { client_id: "laptop", token_endpoint_auth_method: "none", redirect_uris: [`${issuer}/done`] },
    { client_id: "etl", client_secret, grant_types: ["client_credentials"], response_types: [] },
  ],
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  pkce: { required: () => true },
  claims: { profile: ["preferred_username", "groups"], email: ["email"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...person(sub) }) }),
  extraTokenClaims: (_, token) => person(token.accountId),
  features: {
    devInteractions: { enabled: false }, // Its pages load fonts from the internet.
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ audience, scope: "api", accessTokenFormat: "jwt" }),
    },
  },
});

async function interact(request, response) {
  const accountId = new URL(request.url, issuer).searchParams.get("subject");
  if (!accountId) {
    response.setHeader("Content-Type", "text/html");
    return response.end(`<link rel="icon" href="data:,">
      <form><label>Subject <input name="subject"></label><button>Sign in</button></form>`);
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, "api");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const protocol = provider.callback();
createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? interact : protocol)(request, response),
).listen(port, "127.0.0.1", () => console.log("listening"));
