import { createObject } from "./births.js";
import type { Birth, BirthOptions, GovernedObject } from "./births.js";
import { Dataset } from "./dataset.js";
import type { AnyRow } from "./dataset.js";
import { Observer } from "./observer.js";
import type { ObservingOptions, Seen } from "./observer.js";
import type { WriteOptions } from "./retries.js";
import type { DatasetFacts } from "./route.js";
import { Router } from "./router.js";
import type { Routed, RoutingOptions } from "./router.js";
import { runSql } from "./sql.js";
import type { SqlAnswer, Statement } from "./sql.js";
import { Transport } from "./transport.js";
import type { Token } from "./transport.js";

export type * from "./dataset.js";
export { CarbonError, ObservationsLost, Refused, Unreachable } from "./errors.js";
export type { ProblemCode } from "./errors.js";
export type { RequestOptions, WriteOptions } from "./retries.js";
export type { Route, Side } from "./route.js";
export { sql } from "./sql.js";
export type { Literal, SqlAnswer, Statement } from "./sql.js";
export type { Stream } from "./stream.js";
export type { Birth, BirthOptions, DatasetFacts, GovernedObject, Routed, Seen, Token };

export interface CarbonOptions {
  /** Carbon's address, without `/api/v1`. */
  url: string;
  /** For a token that expires, give a function. It is called for each request, so have it cache. */
  token: Token;
  /** Told of what fails in the background. By default it is a process warning. */
  onError?: (error: Error) => void;
  routing?: RoutingOptions;
  observing?: ObservingOptions;
  fetch?: typeof fetch;
}

/** Make one for each process. Its timers do not keep the process alive. */
export class Carbon {
  readonly #transport: Transport;
  readonly #router: Router;
  readonly #observer: Observer;

  constructor({ url, token, onError = process.emitWarning, ...options }: CarbonOptions) {
    // Async, so that a handler's failure is a rejection whether it throws or rejects.
    const tell = async (error: unknown) => onError(error as Error);
    const report = (error: unknown) => void tell(error).catch(() => {});
    this.#transport = new Transport(url, token, options.fetch ?? fetch);
    const sample = (routed: Routed) => this.observe(routed, { servedFrom: null });
    this.#router = new Router(this.#transport, report, sample, options.routing ?? {});
    this.#observer = new Observer(this.#transport, report, options.observing ?? {});
  }

  /** Creates a table, view or volume through the gate: once, however often it must be tried. */
  createObject(birth: Birth, options: BirthOptions = {}): Promise<GovernedObject> {
    return createObject(this.#transport, birth, options);
  }

  /** A table to read and write through the door. Makes no request. */
  dataset<Row extends object = AnyRow>(id: string, { port }: { port?: string } = {}): Dataset<Row> {
    return new Dataset(this.#transport, id, port);
  }

  /** Runs a query, `CREATE TABLE AS` or `CREATE VIEW`. Quote values with the `sql` tag. */
  sql(statement: Statement, options: WriteOptions = {}): Promise<SqlAnswer> {
    return runSql(this.#transport, statement, options);
  }

  /**
   * Where this read is to be served from. Given facts that you have just read, it answers from
   * the snapshot, with no request. Given only an id, it asks the door. It rejects with `exposed`
   * if the port routes a native to PostgreSQL, and reports that read itself.
   */
  route(port: string, dataset: string | DatasetFacts): Promise<Routed> {
    return this.#router.route(port, dataset);
  }

  /** Polls for the snapshot now, and rejects if that fails. */
  refresh(): Promise<void> {
    return this.#router.refresh();
  }

  /** Notes what a read saw, as evidence for the port's canary. Returns at once; never throws. */
  observe(routed: Routed, seen: Seen): void {
    this.#observer.observe(routed, seen);
  }

  /** Sends the observations that wait. Never rejects. */
  flush(): Promise<void> {
    return this.#observer.flush();
  }

  /** Stops polling, and sends the observations that wait. Never rejects. */
  close(): Promise<void> {
    this.#router.close();
    return this.#observer.close();
  }
}
