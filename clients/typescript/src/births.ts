import type { components } from "./api.js";
import { stringify } from "./json.js";
import { postOnce } from "./retries.js";
import type { WriteOptions } from "./retries.js";
import type { Transport } from "./transport.js";

export type Birth = components["schemas"]["BirthInput"];
export type GovernedObject = components["schemas"]["BornObject"];
export type BirthOptions = WriteOptions;

export async function createObject(
  transport: Transport,
  birth: Birth,
  { timeoutMs = 30_000, ...options }: BirthOptions,
): Promise<GovernedObject> {
  return postOnce(transport, "/objects", { body: stringify(birth) }, { timeoutMs, ...options });
}
