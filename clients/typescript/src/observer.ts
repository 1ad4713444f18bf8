import { randomUUID } from "node:crypto";
import type { components } from "./api.js";
import { CarbonError, ObservationsLost } from "./errors.js";
import type { Side } from "./route.js";
import type { Routed } from "./router.js";
import type { Transport } from "./transport.js";

export interface ObservingOptions {
  /** Between sendings. Default 2,000. */
  flushMs?: number;
  /** How many may wait. More are dropped, and `onError` is told. Default 10,000. */
  capacity?: number;
  /** For each batch. Default 10,000. */
  timeoutMs?: number;
}

/** What one read saw. */
export interface Seen {
  /** Null if the read failed. */
  servedFrom: Side | null;
  postgresMs?: number;
  icebergMs?: number;
  /** Whether the two answers were equal, if you read both sides. */
  sidesAgreed?: boolean;
  /** What Iceberg threw. Only its name is sent: its message may quote a row. */
  error?: unknown;
}

type Observation = components["schemas"]["ObservationInput"];
type Receipt = components["schemas"]["ObservationReceipt"];
type Waiting = Omit<Observation, "age_ms"> & { routedAt: number };

const LARGEST_BATCH = 1000;
const DAY_MS = 86_400_000;

/** Sends observations in batches, off the request's path. Nothing here throws or rejects. */
export class Observer {
  readonly #options: Required<ObservingOptions>;
  readonly #waiting: Waiting[] = [];
  #overflow = 0;
  #sending: Promise<void> = Promise.resolve();
  #timer?: NodeJS.Timeout;
  #closed = false;

  constructor(
    private readonly transport: Transport,
    private readonly report: (error: unknown) => void,
    { flushMs = 2_000, capacity = 10_000, timeoutMs = 10_000 }: ObservingOptions,
  ) {
    this.#options = { flushMs, capacity, timeoutMs };
  }

  observe(routed: Routed, seen: Seen): void {
    try {
      // It did not take the port's route, so it says nothing about the port.
      if (routed.basis === "fallback") return;
      if (this.#closed) throw new Error("The client is closed.");
      if (this.#waiting.length < this.#options.capacity) this.#waiting.push(waiting(routed, seen));
      else this.#overflow++;
      this.#schedule();
    } catch (cause) {
      this.#lose(1, cause);
    }
  }

  /** Sends all that waits now. What an outage keeps back is sent later, under the same ids. */
  flush(): Promise<void> {
    return (this.#sending = this.#sending.then(() => this.#drain()));
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer);
    await this.flush();
    const unsent = this.#waiting.splice(0).length;
    if (unsent) this.report(new ObservationsLost(unsent, "The client closed in an outage."));
  }

  #schedule(): void {
    this.#timer ??= setTimeout(async () => {
      await this.flush();
      this.#timer = undefined;
      if (this.#waiting.length && !this.#closed) this.#schedule();
    }, this.#options.flushMs).unref();
  }

  async #drain(): Promise<void> {
    if (this.#overflow) {
      const why = `More than ${this.#options.capacity} were waiting.`;
      this.report(new ObservationsLost(this.#overflow, why));
      this.#overflow = 0;
    }
    for (let left = this.#waiting.length; left > 0; left -= LARGEST_BATCH) {
      const batch = this.#waiting.slice(0, LARGEST_BATCH);
      try {
        await this.#send(batch);
      } catch (error) {
        if (error instanceof CarbonError && error.transient) return this.report(error);
        this.#lose(batch.length, error);
      }
      this.#waiting.splice(0, batch.length);
    }
  }

  async #send(batch: Waiting[]): Promise<void> {
    const now = performance.now();
    const observations = batch.map(({ routedAt, ...rest }): Observation => ({
      ...rest,
      age_ms: Math.ceil(now - routedAt),
    }));
    const { refused } = await this.transport.json<Receipt>("/observations", {
      body: JSON.stringify({ observations }),
      timeoutMs: this.#options.timeoutMs,
    });
    if (refused[0]) this.report(new ObservationsLost(refused.length, refused[0].detail));
  }

  #lose(count: number, cause: unknown): void {
    const why = cause instanceof Error ? cause.message : "They could not be read.";
    this.report(new ObservationsLost(count, why, { cause }));
  }
}

/** One malformed observation would have its whole batch refused, so none gets this far. */
function waiting(routed: Routed, seen: Seen): Waiting {
  if (!Number.isFinite(routed.routedAt)) throw new TypeError("Pass what `route` returned.");
  if (![null, "postgres", "iceberg"].includes(seen.servedFrom)) {
    throw new TypeError('`servedFrom` must be "postgres", "iceberg" or null.');
  }
  if (typeof (seen.sidesAgreed ?? false) !== "boolean") {
    throw new TypeError("`sidesAgreed` must be a boolean.");
  }
  return {
    id: randomUUID(),
    port: routed.port,
    dataset: routed.dataset,
    routedAt: routed.routedAt,
    authority: routed.authority,
    shadowed: routed.shadowed,
    routed_to: routed.substrate,
    served_from: seen.servedFrom,
    postgres_ms: duration(seen.postgresMs),
    iceberg_ms: duration(seen.icebergMs),
    sides_agreed: seen.sidesAgreed,
    error: seen.error == null ? undefined : nameOf(seen.error),
  };
}

function duration(ms: number | undefined): number | undefined {
  return typeof ms === "number" && ms >= 0 && ms <= DAY_MS ? ms : undefined;
}

function nameOf(error: unknown): string {
  return error instanceof Error && /^[\w.-]{1,100}$/.test(error.name) ? error.name : "Error";
}
