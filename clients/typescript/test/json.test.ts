import assert from "node:assert/strict";
import { test } from "node:test";
import { parse, stringify } from "../src/json.js";
import { sql } from "../src/sql.js";

/** The same documents in every run. */
function* documents(count: number) {
  let state = 1n;
  const bits = () => (state = BigInt.asUintN(64, state * 6364136223846793005n + 1n));
  const below = (limit: number) => Number(bits() >> 33n) % limit;
  const pieces = ['"', "\\", "9007199254740993", ":", "[", "ñ", "😀", "\n", "-", "__proto__"];
  const text = () => Array.from({ length: below(5) }, () => pieces[below(pieces.length)]).join("");
  const value = (depth: number): unknown => {
    const some = () => Array.from({ length: below(4) }, () => value(depth - 1));
    const long = BigInt.asIntN(64, bits()) >> BigInt(below(16));
    return [
      () => (Number.isSafeInteger(Number(long)) ? Number(long) : long),
      () => (Number(long) / 7) * 10 ** (below(60) - 30),
      text,
      () => null,
      some,
      () => Object.fromEntries(some().map((each) => [text(), each])),
    ][below(depth ? 6 : 4)]?.();
  };
  while (count--) yield value(4);
}

test("any document comes back as it went, whatever its strings hold", () => {
  for (const document of documents(5000)) assert.deepEqual(parse(stringify(document)), document);
});

test("an integer is a bigint from the first that a number could confuse", () => {
  assert.deepEqual(parse("[9007199254740991,9007199254740992,-9007199254740993,1e+16]"), [
    9007199254740991,
    9007199254740992n,
    -9007199254740993n,
    1e16,
  ]);
});

test("what JSON.stringify would turn into null or {} is spelled or refused", () => {
  assert.equal(stringify([NaN, -Infinity, new Map([["a", 1]])]), '["NaN","-Infinity",{"a":1}]');
  for (const lost of [new Date(NaN), new Set([1]), () => 1, Promise.resolve(), Symbol()]) {
    assert.throws(() => stringify({ lost }));
  }
});

test("the sql tag refuses what it cannot spell exactly", () => {
  for (const value of [undefined, {}, 2 ** 53, [[1]]]) assert.throws(() => sql`${value as never}`);
});
