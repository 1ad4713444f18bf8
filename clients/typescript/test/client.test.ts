// What the client does when Carbon fails, on a scripted fetch. The rest runs against a real Carbon,
// in tests/conformance/test_application.py.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Carbon, ObservationsLost, Refused, Unreachable } from "../src/index.js";
import type { CarbonOptions, DatasetFacts } from "../src/index.js";

const ID = "f47ac10b-58cc-4372-a567-0e02b2c3d479";
const MIRROR: DatasetFacts = {
  id: ID,
  declared: "postgres",
  sealed: false,
  caught_up: true,
  has_identity: true,
};
const SNAPSHOT = {
  ports: [{ name: "export", strict: true, column_share: 0 }],
  flags: [{ port: null, mode: "iceberg", datasets: null }],
  covers: null,
};
const BIRTH = { workspace: "east", name: "orders" };
const NEVER = 2 ** 30;

type Answer = () => Response | Promise<Response>;

const ok =
  (body: unknown): Answer =>
  () =>
    Response.json(body, { headers: { ETag: '"1"' } });
const taken = ok({ recorded: 1, repeated: 0, early: 0, refused: [] });
const down: Answer = () => Promise.reject(new TypeError("fetch failed"));
const problem =
  (status: number, code: string, headers = {}): Answer =>
  () =>
    Response.json(
      { status, code, detail: "Why.", fields: { name: ["Why."] } },
      { status, headers: { "Content-Type": "application/problem+json", ...headers } },
    );

function scripted(answers: Answer[], options: Partial<CarbonOptions> = {}) {
  const sent: { path: string; headers: Headers; body: any }[] = [];
  const errors: Error[] = [];
  const carbon = new Carbon({
    url: "http://127.0.0.1/",
    token: "secret",
    onError: (error) => errors.push(error),
    fetch: async (url, init) => {
      const body = init?.body && JSON.parse(String(init.body));
      sent.push({ path: new URL(String(url)).pathname, headers: new Headers(init?.headers), body });
      return (answers.shift() ?? down)();
    },
    ...options,
    routing: { pollMs: NEVER, ...options.routing },
    observing: { flushMs: NEVER, ...options.observing },
  });
  const lost = () =>
    errors.flatMap((each) => (each instanceof ObservationsLost ? [each.count] : []));
  return { carbon, sent, errors, lost };
}

/** The client's timers do not keep a process alive, so this does. */
async function until(done: () => boolean) {
  while (!done()) await new Promise((resolve) => setTimeout(resolve, 1));
}

test("a birth is tried again under one key, through outages and a proxy's errors", async () => {
  const proxy: Answer = () => new Response("<html>", { status: 502 });
  const { carbon, sent } = scripted([down, proxy, problem(500, "outcome-unknown"), ok({ id: ID })]);

  assert.equal((await carbon.createObject(BIRTH, { pauseMs: 0 })).id, ID);

  const keys = sent.map((each) => each.headers.get("Idempotency-Key"));
  assert.ok(keys[0]);
  assert.deepEqual(keys, Array(4).fill(keys[0]));
});

test("a birth waits for as long as Retry-After says, up to a minute", async () => {
  const wait = (seconds: number) => problem(429, "rate-limited", { "Retry-After": `${seconds}` });
  const { carbon, sent } = scripted([wait(1), wait(61)]);
  const started = performance.now();

  await assert.rejects(carbon.createObject(BIRTH, { pauseMs: 0 }), { retryAfterMs: 61_000 });

  assert.ok(performance.now() - started > 900);
  assert.equal(sent.length, 2);
});

test("a refused birth is not tried again, and names its code and fields", async () => {
  const { carbon, sent } = scripted([problem(409, "name-taken")]);

  await assert.rejects(carbon.createObject(BIRTH), {
    name: "Refused",
    code: "name-taken",
    fields: { name: ["Why."] },
  });
  assert.equal(sent.length, 1);
});

test("a birth that runs out of tries gives its key, to be finished later", async () => {
  const { carbon, sent } = scripted([]);

  const error = await carbon.createObject(BIRTH, { attempts: 2, pauseMs: 0 }).catch((e) => e);

  assert.ok(error instanceof Unreachable);
  assert.deepEqual(
    [sent.length, error.idempotencyKey],
    [2, sent[0]?.headers.get("Idempotency-Key")],
  );
});

test("a bad address or token is refused at once, and not quoted", () => {
  for (const bad of [
    { token: "hush\n" },
    { url: "carbon:8000" },
    { url: "http://a:hush@127.0.0.1" },
  ]) {
    assert.throws(
      () => scripted([], bad),
      (error: Error) => /must be/.test(error.message) && !/hush/.test(error.message),
    );
  }
});

test("a token's function is asked at each try, and its failure or silence is tried again", async () => {
  const turns: (() => Promise<string>)[] = [
    async () => "first",
    () => Promise.reject(new Error("the provider is away")),
    () => new Promise((resolve) => setTimeout(resolve, 200, "late")),
    async () => "renewed",
  ];
  const { carbon, sent } = scripted([down, ok({ id: ID })], { token: () => turns.shift()!() });

  await carbon.createObject(BIRTH, { pauseMs: 0, timeoutMs: 100 });

  const tokens = sent.map((each) => each.headers.get("Authorization"));
  assert.deepEqual(tokens, ["Bearer first", "Bearer renewed"]);
});

test("one snapshot routes many reads, each by its own facts", async () => {
  const { carbon, sent } = scripted([ok(SNAPSHOT)]);

  const routes = await Promise.all([
    carbon.route("export", { ...MIRROR, id: ID.toUpperCase() }),
    carbon.route("export", { ...MIRROR, caught_up: false }),
  ]);

  assert.deepEqual(
    routes.map((each) => [each.substrate, each.basis, each.dataset]),
    [
      ["iceberg", "snapshot", ID],
      ["postgres", "snapshot", ID],
    ],
  );
  assert.equal(sent.length, 1);
});

test("an exposed read is refused with its remedy, and is still reported", async () => {
  const byDoor = { substrate: "postgres", authority: "column", exposed: true, steps: [] };
  const { carbon, sent } = scripted([ok({ ...SNAPSHOT, flags: [] }), ok(byDoor), taken]);

  await assert.rejects(carbon.route("export", { ...MIRROR, sealed: true }), {
    name: "Refused",
    status: 409,
    code: "exposed",
    message: /The mode is off.* port-authority/,
  });
  await assert.rejects(carbon.route("export", ID), { code: "exposed", message: /declare-subs/ });
  await carbon.flush();

  assert.deepEqual(
    sent[2]?.body.observations.map((each: any) => [each.routed_to, each.served_from, each.error]),
    Array(2).fill(["postgres", null, undefined]),
  );
});

test("a native is never told to fall back to PostgreSQL", async () => {
  const { carbon } = scripted([ok(SNAPSHOT)]);

  const { substrate, falls_back, latent } = await carbon.route("export", {
    ...MIRROR,
    sealed: true,
  });

  assert.deepEqual([substrate, falls_back, latent], ["iceberg", false, true]);
});

test("polling goes on after a failure and a 304, and brings a flip", async () => {
  const unchanged: Answer = () => new Response(null, { status: 304 });
  const answers = [ok(SNAPSHOT), down, unchanged, ok({ ...SNAPSHOT, flags: [] })];
  const { carbon, sent } = scripted(answers, { routing: { pollMs: 1, maxAgeMs: NEVER } });
  assert.equal((await carbon.route("export", MIRROR)).substrate, "iceberg");

  await until(() => sent.length > 4);

  const { substrate, basis } = await carbon.route("export", MIRROR);
  assert.deepEqual([substrate, basis], ["postgres", "snapshot"]);
  assert.equal(sent[2]?.headers.get("If-None-Match"), '"1"');
  await carbon.close();
});

test("a slow answer does not replace a newer snapshot", async () => {
  let answer = (_: Response) => {};
  const slow: Answer = () => new Promise((resolve) => (answer = resolve));
  const { carbon } = scripted([ok(SNAPSHOT), slow, ok({ ...SNAPSHOT, flags: [] })]);
  await carbon.route("export", MIRROR);

  const first = carbon.refresh();
  await carbon.refresh();
  answer(Response.json(SNAPSHOT));
  await first;

  assert.equal((await carbon.route("export", MIRROR)).substrate, "postgres");
});

test("the door is asked about whatever the snapshot cannot vouch for", async () => {
  for (const [snapshot, routing] of [
    [{ ...SNAPSHOT, covers: [] }, {}],
    [{ ...SNAPSHOT, ports: [] }, {}],
    [SNAPSHOT, { maxAgeMs: 0 }],
  ] as const) {
    const { carbon, sent } = scripted([ok(snapshot), ok({ substrate: "postgres" })], { routing });

    const { substrate, basis } = await carbon.route("export", MIRROR);

    assert.deepEqual([substrate, basis], ["postgres", "door"]);
    assert.equal(sent[1]?.path, `/api/v1/objects/${ID}/route`);
  }
});

test("without Carbon a read goes where its rows live, says so, and is no evidence", async () => {
  const { carbon, sent, errors } = scripted([]);

  const mirror = await carbon.route("export", MIRROR);
  const native = await carbon.route("export", { ...MIRROR, sealed: true });
  carbon.observe(native, { servedFrom: "iceberg" });
  await carbon.flush();

  assert.deepEqual(
    [mirror.substrate, native.substrate, native.basis],
    ["postgres", "iceberg", "fallback"],
  );
  assert.ok(errors[0] instanceof Unreachable);
  assert.equal(sent.length, 1);
  await assert.rejects(carbon.route("export", ID), Unreachable);
});

test("a port that does not exist is an error, not a fallback", async () => {
  const { carbon } = scripted([ok(SNAPSHOT), problem(400, "invalid")]);

  await assert.rejects(carbon.route("exprot", MIRROR), Refused);
});

test("facts of the wrong type are refused by name", async () => {
  const { carbon } = scripted([ok(SNAPSHOT)]);

  for (const bad of [
    { caught_up: "f" },
    { sealed: null },
    { has_identity: undefined },
    { declared: "pg" },
    { id: "7" },
  ]) {
    const message = new RegExp(Object.keys(bad).join());
    await assert.rejects(carbon.route("export", { ...MIRROR, ...bad } as never), {
      name: "TypeError",
      message,
    });
  }
});

test("observations go in batches, and after an outage again under the same ids", async () => {
  const { carbon, sent, lost } = scripted([ok(SNAPSHOT), down, taken, taken], {
    observing: { flushMs: 1 },
  });
  const routed = await carbon.route("export", MIRROR);

  for (let n = 0; n < 1001; n++) carbon.observe(routed, { servedFrom: "iceberg" });
  await until(() => sent.length === 4);

  const [failed, again, rest] = sent
    .slice(1)
    .map(({ body }) => body.observations.map((each: { id: string }) => each.id));
  assert.deepEqual(again, failed);
  assert.deepEqual([new Set(again).size, rest.length, lost()], [1000, 1, []]);
});

test("what overflows, is refused or is left at closing is counted as lost", async () => {
  const answers = [ok(SNAPSHOT), problem(403, "forbidden"), ok({ refused: [{ detail: "Why." }] })];
  const { carbon, lost } = scripted(answers, { observing: { capacity: 3 } });
  const routed = await carbon.route("export", MIRROR);
  const observe = (times: number) => {
    while (times--) carbon.observe(routed, { servedFrom: "iceberg" });
  };

  observe(8);
  await carbon.flush();
  observe(3);
  await carbon.flush();
  observe(2);
  await carbon.close();
  observe(1);

  assert.deepEqual(lost(), [5, 3, 1, 2, 1]);
});

test("observing never throws, and sends no error's message", async () => {
  const onError = () => assert.fail("The handler fails too.");
  const { carbon, sent } = scripted([ok(SNAPSHOT), taken], { onError });
  const routed = await carbon.route("export", MIRROR);

  carbon.observe(undefined as never, { servedFrom: "iceberg" });
  carbon.observe(routed, { servedFrom: "s3" as never });
  carbon.observe(routed, { servedFrom: null, icebergMs: -1, error: new RangeError("a row") });
  await carbon.flush();

  const [only, ...others] = sent[1]?.body.observations;
  assert.deepEqual([only.error, only.iceberg_ms, others], ["RangeError", undefined, []]);
});
