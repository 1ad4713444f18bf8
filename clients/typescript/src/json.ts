// JSON that keeps every 64-bit integer. Node 20's JSON.parse rounds them, and shows a reviver only
// the rounded number.

import { randomUUID } from "node:crypto";

const MAYBE_UNSAFE = /\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const INTEGER = /^-?\d+$/;
// Starts a string that stands for an integer. It never leaves the process, so no text has it.
const MARK = randomUUID();

/** Parses JSON. An integer that a number cannot hold exactly becomes a bigint. */
export function parse(text: string): unknown {
  if (!MAYBE_UNSAFE.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    INTEGER.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  if (marked.length === text.length) return JSON.parse(text);
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

/**
 * Writes a value as Carbon spells it. Where JSON.stringify would write null or `{}` in a value's
 * place, this writes the value or throws. `onInexact` is told of each number beyond 2^53.
 */
export function stringify(value: unknown, onInexact?: (value: number) => void): string {
  const write = (each: unknown): string => {
    if (each === null || each === undefined) return "null";
    if (typeof each === "string" || typeof each === "boolean") return JSON.stringify(each);
    if (typeof each === "bigint") return String(each);
    if (typeof each === "number") return writeNumber(each, onInexact);
    if (each instanceof Date) return `"${each.toISOString()}"`;
    if (each instanceof Uint8Array) return `"${Buffer.from(each).toString("base64")}"`;
    if (Array.isArray(each)) return `[${Array.from(each, write).join(",")}]`;
    if (each instanceof Map) return write(fromMap(each));
    if (typeof each === "object" && "toJSON" in each && typeof each.toJSON === "function") {
      return write(each.toJSON());
    }
    const kind = Object.prototype.toString.call(each).slice("[object ".length, -1);
    if (kind !== "Object") throw new TypeError(`A ${kind} cannot be sent to Carbon.`);
    const members = Object.entries(each).filter(([, member]) => member !== undefined);
    return `{${members.map(([name, member]) => `${write(name)}:${write(member)}`).join(",")}}`;
  };
  return write(value);
}

/** Whether it is a whole number so large that it may already have been rounded. */
export function isInexact(value: number): boolean {
  return Number.isInteger(value) && !Number.isSafeInteger(value);
}

function writeNumber(value: number, onInexact?: (value: number) => void): string {
  if (!Number.isFinite(value)) return `"${value}"`;
  if (Object.is(value, -0)) return "-0.0";
  if (!isInexact(value)) return String(value);
  onInexact?.(value);
  // With an exponent, Carbon takes it for a double and refuses it for a long.
  return value.toExponential();
}

function fromMap(map: Map<unknown, unknown>): unknown {
  const entries = [...map];
  return entries.every(([key]) => typeof key === "string")
    ? Object.fromEntries(entries)
    : entries.map(([key, value]) => ({ key, value }));
}
