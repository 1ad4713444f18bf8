import type { components } from "./api.js";
import { Refused } from "./errors.js";
import { Flags, route, routeWithoutPort } from "./route.js";
import type { DatasetFacts, PortFacts, Route } from "./route.js";
import type { Transport } from "./transport.js";

export interface RoutingOptions {
  /** Between polls. Default 5,000. */
  pollMs?: number;
  /** A snapshot that Carbon has not confirmed for this long is not used. Default 30,000. */
  maxAgeMs?: number;
  /** For a poll, or a question to the door. Default 5,000. */
  timeoutMs?: number;
}

/** The route of one read. Ask again for the next. */
export interface Routed extends Route {
  port: string;
  dataset: string;
  /** `fallback`: Carbon could not say, so the port's flags were ignored. The rows are right. */
  basis: "snapshot" | "door" | "fallback";
  /** By `performance.now()`. */
  routedAt: number;
}

interface Held {
  ports: Map<string, PortFacts>;
  flags: Flags;
  covers: Set<string> | null;
  etag: string | null;
}

type Snapshot = components["schemas"]["RoutingSnapshot"];

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
// The door's word on the port or the dataset, which no fallback should hide.
const FINAL = new Set(["invalid", "not-found", "no-rows"]);

/** Keeps the snapshot fresh, and routes by it when it can. */
export class Router {
  readonly #options: Required<RoutingOptions>;
  #held?: Held;
  #confirmedAt = -Infinity;
  #failing = false;
  #started?: Promise<void>;
  #timer?: NodeJS.Timeout;
  #closed = false;

  constructor(
    private readonly transport: Transport,
    private readonly report: (error: unknown) => void,
    private readonly onExposed: (routed: Routed) => void,
    { pollMs = 5_000, maxAgeMs = 30_000, timeoutMs = 5_000 }: RoutingOptions,
  ) {
    this.#options = { pollMs, maxAgeMs, timeoutMs };
  }

  /** Rejects with `exposed` where the port would read a native from PostgreSQL. */
  async route(port: string, dataset: string | DatasetFacts): Promise<Routed> {
    const routed = await this.#route(port, dataset);
    if (!routed.exposed) return routed;
    this.onExposed(routed);
    throw exposed(routed);
  }

  async #route(port: string, dataset: string | DatasetFacts): Promise<Routed> {
    // The door would take an empty port for none.
    if (!port) throw new TypeError("Name the port that reads.");
    const id = canonical(typeof dataset === "string" ? dataset : dataset.id);
    const read = { port, dataset: id, routedAt: performance.now() };
    if (typeof dataset === "string") {
      return { ...(await this.#askDoor(port, id)), ...read, basis: "door" };
    }
    const facts = checked({ ...dataset, id });
    await (this.#started ??= this.#poll());
    const local = this.#bySnapshot(port, facts);
    if (local) return { ...local, ...read, basis: "snapshot" };
    // While polls fail, no request waits for a time-out of its own.
    if (!this.#failing) {
      try {
        return { ...(await this.#askDoor(port, id)), ...read, basis: "door" };
      } catch (error) {
        if (error instanceof Refused && FINAL.has(error.code)) throw error;
        this.report(error);
      }
    }
    return { ...routeWithoutPort(facts), ...read, basis: "fallback" };
  }

  async refresh(): Promise<void> {
    const [askedAt, held] = [performance.now(), this.#held];
    const { body, etag } = await this.transport.send<Snapshot>("/routing", {
      headers: held?.etag ? { "If-None-Match": held.etag } : {},
      timeoutMs: this.#options.timeoutMs,
    });
    if (askedAt < this.#confirmedAt) return; // A later request was answered first.
    this.#held = body ? indexed(body, etag) : held;
    this.#confirmedAt = askedAt;
    this.#failing = false;
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  async #poll(): Promise<void> {
    try {
      await this.refresh();
    } catch (error) {
      this.#failing = true;
      this.report(error);
    }
    if (!this.#closed) this.#timer = setTimeout(() => this.#poll(), this.#options.pollMs).unref();
  }

  #bySnapshot(name: string, facts: DatasetFacts): Route | undefined {
    const fresh = performance.now() - this.#confirmedAt < this.#options.maxAgeMs;
    const held = fresh ? this.#held : undefined;
    const port = held?.ports.get(name);
    if (!held || !port || held.covers?.has(facts.id) === false) return undefined;
    return route(facts, port, held.flags);
  }

  #askDoor(port: string, id: string): Promise<Route> {
    const path = `/objects/${id}/route?${new URLSearchParams({ port })}`;
    return this.transport.json<Route>(path, { timeoutMs: this.#options.timeoutMs });
  }
}

function exposed({ port, dataset, authority, steps }: Routed): Refused {
  const remedy =
    authority === "column"
      ? "Propose declare-substrate for it."
      : "Propose port-authority, from phase P3, to put the port under the column.";
  const detail =
    `${dataset} lives in Iceberg, but the port ${port} routes it to PostgreSQL, ` +
    `which lacks its rows. ${steps.at(-1)?.says} ${remedy}`;
  const problem = { type: "about:blank", title: "Conflict", status: 409, code: "exposed" };
  return new Refused({ ...problem, detail, fields: {}, request_id: "" });
}

function indexed({ ports, flags, covers }: Snapshot, etag: string | null): Held {
  const byName = new Map(ports.map((port) => [port.name, port]));
  return { ports: byName, flags: new Flags(flags), covers: covers && new Set(covers), etag };
}

/** An id is hashed as text, so another spelling would take another place in a canary. */
function canonical(id: string): string {
  const lower = String(id).toLowerCase();
  if (!UUID.test(lower)) throw new TypeError(`A dataset's id is a UUID, and "${id}" is not.`);
  return lower;
}

/** They come from a query, where no compiler looks: "f" is true, and a missing seal is false. */
function checked(facts: DatasetFacts): DatasetFacts {
  if (facts.declared !== "postgres" && facts.declared !== "iceberg") {
    throw new TypeError(`\`declared\` must be "postgres" or "iceberg", not "${facts.declared}".`);
  }
  for (const name of ["sealed", "caught_up", "has_identity"] as const) {
    if (typeof facts[name] !== "boolean" && !(name === "has_identity" && facts[name] === null)) {
      throw new TypeError(`\`${name}\` must be a boolean, not ${JSON.stringify(facts[name])}.`);
    }
  }
  return facts;
}
