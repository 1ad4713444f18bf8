import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { CarbonError, Refused } from "./errors.js";
import type { Call, Transport } from "./transport.js";

export interface RequestOptions {
  /** Tries in all. Default 5. */
  attempts?: number;
  /** For each try. Default 30,000 for a birth, and 120,000 for all else. */
  timeoutMs?: number;
  /** The longest first pause, which doubles with each try. Default 500. */
  pauseMs?: number;
  /** Stops waiting and trying. A write that was already sent may still commit. */
  signal?: AbortSignal;
}

export interface WriteOptions extends RequestOptions {
  /** Derive it from your own job's id, and a retry by another process is safe too. */
  idempotencyKey?: string;
}

const MAX_PAUSE_MS = 10_000;
// Carbon's rate limit is by the minute. A longer wait is the caller's to decide on.
const MAX_WAIT_MS = 60_000;

/** Makes a request again after no answer, a 429 or a 5xx. */
export async function retry<T>(
  request: (call: Call) => Promise<T>,
  { attempts = 5, timeoutMs = 120_000, pauseMs = 500, signal }: RequestOptions,
): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await request({ timeoutMs, signal });
    } catch (error) {
      if (!(error instanceof CarbonError)) throw error;
      const asked = (error instanceof Refused && error.retryAfterMs) || 0;
      if (!(error.transient && attempt < attempts) || asked > MAX_WAIT_MS) throw error;
      const pause = Math.min(pauseMs * 2 ** (attempt - 1), MAX_PAUSE_MS);
      await sleep(asked + pause * (1 - Math.random() / 2), undefined, { signal });
    }
  }
}

/** Posts a body under one `Idempotency-Key`, so that it has its effect once however often tried. */
export async function postOnce<T>(
  transport: Transport,
  path: string,
  { body, type = "application/json" }: { body: string | Blob; type?: string },
  { idempotencyKey = randomUUID(), ...options }: WriteOptions,
): Promise<T> {
  if (!/^[\x21-\x7e]{1,255}$/.test(idempotencyKey)) {
    throw new TypeError("`idempotencyKey` must be 1 to 255 ASCII characters, with no space.");
  }
  const headers = { "Idempotency-Key": idempotencyKey, "Content-Type": type };
  try {
    return await retry((call) => transport.json<T>(path, { ...call, body, headers }), options);
  } catch (error) {
    if (error instanceof CarbonError) error.idempotencyKey = idempotencyKey;
    throw error;
  }
}
