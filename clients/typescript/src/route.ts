// Which substrate serves a read, and why. Pure, and the twin of governance/door/routing.py:
// both are held to test/routing-vectors.json.

import { createHash } from "node:crypto";
import type { components } from "./api.js";

type Schemas = components["schemas"];

export type Route = Schemas["Route"];
export type Side = Route["substrate"];
export type PortFacts = Schemas["PortFacts"];
export type FlagGroup = Schemas["FlagGroup"];
type Step = Schemas["Step"];
type Mode = FlagGroup["mode"];

/** True only until the next write, so read them for each request and never keep them. */
export interface DatasetFacts {
  /** A UUID, in lower case. */
  id: string;
  declared: Side;
  /** A committed transaction has the seal, and no demotion came after it. */
  sealed: boolean;
  caught_up: boolean;
  /** Null if no sync has ever succeeded. */
  has_identity: boolean | null;
}

/** Modes by port and dataset, where null stands for all of them. */
export class Flags {
  readonly #modes = new Map<string | null, Map<string | null, Mode>>();

  constructor(groups: readonly FlagGroup[]) {
    for (const { port, mode, datasets } of groups) {
      const modes = this.#modes.get(port) ?? new Map<string | null, Mode>();
      for (const dataset of datasets ?? [null]) modes.set(dataset, mode);
      this.#modes.set(port, modes);
    }
  }

  /** The most specific flag's mode, and where it was set. */
  modeOf(dataset: string, port: string): [Mode, string] {
    for (const [ofDataset, ofPort, where] of [
      [dataset, port, "for this dataset and port"],
      [dataset, null, "for this dataset"],
      [null, port, "for this port"],
      [null, null, "for everything"],
    ] as const) {
      const mode = this.#modes.get(ofPort)?.get(ofDataset);
      if (mode !== undefined) return [mode, where];
    }
    return ["off", "by default"];
  }
}

/** A dataset's fixed place, 0 to 99, in a port's canaries. */
export function percentile(port: string, dataset: string): number {
  return createHash("sha256").update(`${port}:${dataset}`).digest().readUInt32BE() % 100;
}

export function route(dataset: DatasetFacts, port: PortFacts, flags: Flags): Route {
  const authority = percentile(port.name, dataset.id) < port.column_share ? "column" : "flags";
  const steps: Step[] = [];
  if (authority === "column") {
    if (dataset.declared === "iceberg") return byColumn();
    steps.push(step("column", true, "The dataset is declared postgres, so flags apply."));
  }
  const native = dataset.sealed || dataset.declared === "iceberg";
  const [mode, where] = flags.modeOf(dataset.id, port.name);
  for (const test of [
    step("mode", mode === "iceberg", `The mode is ${mode}, ${where}.`),
    caughtUp(dataset, port),
    hasIdentity(dataset),
  ]) {
    steps.push(test);
    if (!test.passed) {
      return to("postgres", authority, steps, { native, shadowed: mode === "shadow" });
    }
  }
  return to("iceberg", authority, steps, { native, falls_back: !native, latent: native });
}

/** By the column and the seal. It needs no port or flag, and is never wrong. */
export function routeWithoutPort({ declared, sealed }: DatasetFacts): Route {
  if (declared === "iceberg") return byColumn();
  const says = sealed
    ? "The dataset is sealed, so its rows are in Iceberg alone."
    : "The dataset is not sealed, so its rows live in PostgreSQL.";
  const steps = [
    step("column", !sealed, "The dataset is declared postgres."),
    step("seal", true, says),
  ];
  return to(sealed ? "iceberg" : "postgres", "column", steps, { native: sealed });
}

function byColumn(): Route {
  const steps = [step("column", true, "The dataset is declared iceberg, and has no other side.")];
  return to("iceberg", "column", steps, { native: true });
}

function caughtUp(dataset: DatasetFacts, port: PortFacts): Step {
  if (dataset.caught_up) {
    return step("caught up", true, "The latest transaction has a succeeded sync.");
  }
  if (!port.strict && dataset.has_identity !== null) {
    return step("caught up", true, "The copy lags, which this port accepts.");
  }
  return step("caught up", false, "The latest transaction has no succeeded sync.");
}

function hasIdentity(dataset: DatasetFacts): Step {
  return dataset.has_identity
    ? step("has identity", true, "The sync log says that row identity was kept.")
    : step("has identity", false, "The sync log does not say that row identity was kept.");
}

function step(test: string, passed: boolean, says: string): Step {
  return { test, passed, says };
}

function to(
  substrate: Side,
  authority: Route["authority"],
  steps: Step[],
  { native = false, falls_back = false, shadowed = false, latent = false },
): Route {
  const exposed = native && substrate === "postgres";
  return { substrate, authority, steps, native, falls_back, shadowed, exposed, latent };
}
