// An application that has installed Carbon's client. It runs the command in each line of JSON on
// its standard input, and answers with one line.

import { createInterface } from "node:readline";
import { Carbon, Refused, sql } from "carbon-client";

const { CARBON_URL, CARBON_TOKEN, TOKEN_URL, CLIENT_ID, CLIENT_SECRET } = process.env;

let kept = { until: 0 };

async function providersToken() {
  if (Date.now() >= kept.until) {
    const body = new URLSearchParams({
      grant_type: "client_credentials",
      client_id: CLIENT_ID,
      client_secret: CLIENT_SECRET,
    });
    const answer = await (await fetch(TOKEN_URL, { method: "POST", body })).json();
    kept = { token: answer.access_token, until: Date.now() + answer.expires_in * 500 };
  }
  return kept.token;
}

const errors = [];
const carbon = new Carbon({
  url: CARBON_URL,
  token: CARBON_TOKEN ?? providersToken,
  onError: (error) => errors.push(error.message),
  routing: { timeoutMs: 60_000 },
  observing: { timeoutMs: 60_000 },
});
// A retry would hide a request that failed for want of a connection.
const once = { attempts: 1, timeoutMs: 120_000 };

const commands = {
  create: (birth) => carbon.createObject(birth, once),
  write: (id, port, how, rows) => carbon.dataset(id, { port })[how](rows, once),
  async read(id, port) {
    const rows = [];
    let side;
    for await (const page of carbon.dataset(id, { port }).pages({ limit: 2 }, once)) {
      rows.push(...page.rows);
      side = page.served_from;
    }
    return { side, rows };
  },
  async stream(id) {
    const rows = [];
    for await (const row of await carbon.dataset(id).stream({}, once)) rows.push(row);
    return rows;
  },
  /** As many users would, all at once. Gives each one's side, or the code of its refusal. */
  crowd: (ids, port) =>
    Promise.all(
      ids.map((id) =>
        carbon
          .dataset(id, { port })
          .read({}, once)
          .then(
            (page) => page.served_from,
            (error) => error.code ?? error.message,
          ),
      ),
    ),
  async join(workspace, nombre) {
    const query = sql`SELECT c.id, p.nombre FROM clientes c JOIN pedidos p USING (id)
      WHERE c.nombre = ${nombre}`;
    return (await carbon.sql({ workspace, sql: query }, once)).rows;
  },
  async route(port, facts) {
    await carbon.refresh();
    const { substrate, basis } = await carbon.route(port, facts);
    return { substrate, basis };
  },
  async errors() {
    await carbon.flush();
    return errors;
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...given] = JSON.parse(line);
  try {
    console.log(JSON.stringify(await commands[name](...given.map((each) => each ?? undefined))));
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    console.error(`${name}: ${error.message}`);
    console.log(JSON.stringify({ refused: [error.status, error.code] }));
  }
}
await carbon.close();
