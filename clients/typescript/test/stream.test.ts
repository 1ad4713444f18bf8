// Streams that go wrong, on a server of the test's own. The rest is in door.ts.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { test } from "node:test";
import type { TestContext } from "node:test";
import { Carbon, Unreachable } from "../src/index.js";

const FROM_CARBON = { "Carbon-Served-From": "iceberg" };

async function served(t: TestContext, answer: (response: ServerResponse) => void) {
  const server = createServer((_, response) => answer(response)).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return new Carbon({ url, token: "secret" }).dataset("f47ac10b-58cc-4372-a567-0e02b2c3d479");
}

test("a stream that fails midway throws, even if a proxy ends it cleanly", async (t) => {
  for (const end of [
    (response: ServerResponse) => response.destroy(),
    (response: ServerResponse) => response.end("INCOMPLETE: the read failed"),
  ]) {
    let answering!: ServerResponse;
    const dataset = await served(t, (response) => {
      (answering = response.writeHead(200, FROM_CARBON)).write('{"id":1}\n');
    });
    const rows = (await dataset.stream())[Symbol.asyncIterator]();

    assert.deepEqual((await rows.next()).value, { id: 1 });
    end(answering);

    await assert.rejects(rows.next(), Unreachable);
  }
});

test("leaving the loop, cancelling or aborting closes the connection", async (t) => {
  let closed!: Promise<unknown>;
  const dataset = await served(t, (response) => {
    closed = once(response, "close");
    response.writeHead(200, FROM_CARBON).write("{}\n");
  });

  for await (const _ of await dataset.stream()) break;
  await closed;

  await (await dataset.stream()).cancel();
  await closed;

  const stop = new AbortController();
  const rows = await dataset.stream({}, { signal: stop.signal });
  await assert.rejects(async () => {
    for await (const _ of rows) stop.abort();
  }, /AbortError/);
  await closed;
});

test("another server's empty page is not taken for an empty table", async (t) => {
  const dataset = await served(t, (response) => response.end());

  await assert.rejects(dataset.stream({}, { attempts: 1 }), Unreachable);
});

test("a server that does not answer in time is given up, and the filter is not quoted", async (t) => {
  const dataset = await served(t, () => {});

  await assert.rejects(
    dataset.read({ filter: "name = 'hush'" }, { attempts: 1, timeoutMs: 20 }),
    (error) => error instanceof Unreachable && !error.message.includes("hush"),
  );
});
