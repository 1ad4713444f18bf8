import type { components } from "./api.js";
import { isInexact, stringify } from "./json.js";
import { postOnce } from "./retries.js";
import type { WriteOptions } from "./retries.js";
import type { Transport } from "./transport.js";

export type Statement = components["schemas"]["SqlInput"];
export type SqlAnswer = components["schemas"]["SqlAnswer"];
export type Literal = string | number | bigint | boolean | Date | null;

export async function runSql(
  transport: Transport,
  statement: Statement,
  options: WriteOptions,
): Promise<SqlAnswer> {
  return postOnce(transport, "/sql", { body: stringify(statement) }, options);
}

/**
 * A template tag that quotes its values, for a statement or a filter: sql`name = ${name}`.
 * An array becomes a list for `IN (…)`.
 */
export function sql(
  parts: TemplateStringsArray,
  ...values: (Literal | readonly Literal[])[]
): string {
  return parts.reduce((text, part, index) => {
    const value = values[index - 1];
    // The spaces keep a value from joining what is beside it, as in `1--1` or `E'…'`.
    return `${text} ${(Array.isArray(value) ? value : [value]).map(literal).join(", ")} ${part}`;
  });
}

function literal(value: unknown): string {
  if (value === null) return "NULL";
  if (value instanceof Date) return literal(value.toISOString());
  switch (typeof value) {
    case "string":
      return `'${value.replaceAll("'", "''")}'`;
    case "number":
      if (isInexact(value)) throw new RangeError(`${value} may have been rounded. Pass a bigint.`);
      return Number.isFinite(value) ? String(value) : `'${value}'`;
    case "bigint":
    case "boolean":
      return String(value);
  }
  throw new TypeError(`A value of type ${typeof value} has no spelling in SQL.`);
}
