import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Flags, percentile, route, routeWithoutPort } from "../src/route.js";

const file = new URL("../../test/routing-vectors.json", import.meta.url);
const vectors = JSON.parse(readFileSync(file, "utf8"));

test("a dataset has the same place in a canary as at the door", () => {
  for (const [port, dataset, place] of vectors.percentiles) {
    assert.equal(percentile(port, dataset), place);
  }
});

for (const { name, dataset, port, flags, expect } of vectors.cases) {
  test(name, () => {
    const facts = { ...vectors.dataset, ...dataset };
    const { substrate, authority, steps, ...marks } = port
      ? route(facts, { ...vectors.port, ...port }, new Flags(flags))
      : routeWithoutPort(facts);

    assert.deepEqual(
      {
        substrate,
        authority,
        steps: steps.map((step) => (step.passed ? "" : "!") + step.test),
        marks: Object.entries(marks)
          .flatMap(([mark, set]) => (set ? [mark] : []))
          .sort(),
      },
      expect,
    );
  });
}
