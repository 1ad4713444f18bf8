import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { components } from "./api.js";
import { CarbonError, Refused } from "./errors.js";
import type { Transport } from "./transport.js";

export type Birth = components["schemas"]["BirthInput"];
export type GovernedObject = components["schemas"]["Object"];

export interface BirthOptions {
  /** Derive it from your own job's id, and a retry by another process is safe too. */
  idempotencyKey?: string;
  /** Tries in all. Default 5. */
  attempts?: number;
  /** For each try. Default 30,000. */
  timeoutMs?: number;
  /** The longest first pause, which doubles with each try. Default 500. */
  pauseMs?: number;
}

const LONGEST_PAUSE_MS = 10_000;
// Carbon's rate limit is by the minute. A longer wait is the caller's to decide on.
const LONGEST_WAIT_MS = 60_000;

export async function createObject(
  transport: Transport,
  birth: Birth,
  { idempotencyKey = randomUUID(), attempts = 5, timeoutMs = 30_000, pauseMs = 500 }: BirthOptions,
): Promise<GovernedObject> {
  if (!/^[\x21-\x7e]{1,255}$/.test(idempotencyKey)) {
    throw new TypeError("`idempotencyKey` must be 1 to 255 ASCII characters, with no space.");
  }
  // Encoded once: Carbon refuses a key that comes back with another body.
  const body = JSON.stringify(birth);
  const headers = { "Idempotency-Key": idempotencyKey };
  for (let attempt = 1; ; attempt++) {
    try {
      return await transport.json<GovernedObject>("/objects", { body, headers, timeoutMs });
    } catch (error) {
      if (!(error instanceof CarbonError)) throw error;
      error.idempotencyKey = idempotencyKey;
      const asked = (error instanceof Refused && error.retryAfterMs) || 0;
      if (!(error.transient && attempt < attempts) || asked > LONGEST_WAIT_MS) throw error;
      const pause = Math.min(pauseMs * 2 ** (attempt - 1), LONGEST_PAUSE_MS);
      await sleep(asked + pause * (1 - Math.random() / 2));
    }
  }
}
