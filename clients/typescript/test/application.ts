// An application for tests/conformance/test_application.py: it does what each line of JSON on its
// standard input says, and answers with one.

import { createInterface } from "node:readline";
import { Carbon, Refused } from "../src/index.js";
import type { Birth, DatasetFacts, Seen } from "../src/index.js";
import { Flags, route, routeWithoutPort } from "../src/route.js";
import type { FlagGroup, PortFacts } from "../src/route.js";

const statuses: number[] = [];
const errors: string[] = [];
let toLose: string | undefined;

const carbon = new Carbon({
  url: process.env.CARBON_URL ?? "",
  token: process.env.CARBON_TOKEN ?? "",
  onError: (error) => errors.push(error.message),
  routing: { pollMs: 200, maxAgeMs: 600_000, timeoutMs: 60_000 },
  observing: { flushMs: 600_000, timeoutMs: 60_000 },
  async fetch(url, init) {
    const response = await fetch(url, init);
    statuses.push(response.status);
    if (!toLose || !String(url).endsWith(toLose)) return response;
    toLose = undefined;
    await response.text();
    throw new Error("the answer was lost");
  },
});

const commands = {
  loseNextAnswerTo: (path: string) => void (toLose = path),
  create: (birth: Birth) => carbon.createObject(birth),
  route: (port: string, dataset: string | DatasetFacts) => carbon.route(port, dataset),
  async read(times: number, port: string, dataset: DatasetFacts, seen: Partial<Seen>) {
    while (times--) {
      const routed = await carbon.route(port, dataset);
      const error = seen.error && new RangeError(String(seen.error));
      carbon.observe(routed, { servedFrom: routed.substrate, icebergMs: 7, ...seen, error });
    }
    await carbon.flush();
  },
  flush: () => carbon.flush(),
  routeAll: (cases: [DatasetFacts, PortFacts | null, FlagGroup[]][]) =>
    cases.map(([dataset, port, flags]) =>
      port ? route(dataset, port, new Flags(flags)) : routeWithoutPort(dataset),
    ),
  statuses: () => statuses.splice(0),
  errors: () => errors.splice(0),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...given]: [keyof typeof commands, ...unknown[]] = JSON.parse(line);
  try {
    console.log(JSON.stringify((await Reflect.apply(commands[name], null, given)) ?? null));
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    console.log(JSON.stringify({ refused: error.code, fields: Object.keys(error.fields) }));
  }
}
await carbon.close();
