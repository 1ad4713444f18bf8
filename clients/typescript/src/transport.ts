import { Refused, Unreachable } from "./errors.js";
import { parse } from "./json.js";

export interface Call {
  /** It makes the call a POST. JSON, unless the headers say otherwise. */
  body?: string | Blob;
  headers?: Record<string, string>;
  timeoutMs: number;
  signal?: AbortSignal;
}

/** A token, or a function that gives one which is good now. */
export type Token = string | (() => string | Promise<string>);

interface Answer<T> {
  /** Undefined for 304. */
  body: T | undefined;
  etag: string | null;
}

/** One try at one request. It throws only `Refused`, `Unreachable` and a signal's reason. */
export class Transport {
  readonly #base: string;
  readonly #token: Token;
  readonly #fetch: typeof fetch;

  constructor(url: string, token: Token, fetcher: typeof fetch) {
    const base = URL.canParse(url) ? new URL(url) : undefined;
    if (!base || !/^https?:$/.test(base.protocol) || base.username || base.password) {
      throw new TypeError("`url` must be Carbon's http or https address, with no login in it.");
    }
    if (typeof token !== "function") bearer(token);
    this.#base = `${base.origin}${base.pathname.replace(/\/+$/, "")}/api/v1`;
    this.#token = token;
    this.#fetch = fetcher;
  }

  async json<T>(path: string, call: Call): Promise<T> {
    const { body } = await this.send<T>(path, call);
    if (body === undefined) throw new Unreachable("Carbon answered with nothing.");
    return body;
  }

  send<T>(path: string, call: Call): Promise<Answer<T>> {
    return this.#request(path, call, async (response) => ({
      body: response.status === 304 ? undefined : (parse(await response.text()) as T),
      etag: response.headers.get("ETag"),
    }));
  }

  /** An answer whose body is still to be read. The time-out covers only its headers. */
  open(path: string, call: Call): Promise<Response> {
    return this.#request(path, call, async (response) => {
      if (response.headers.has("Carbon-Served-From")) return response;
      await response.body?.cancel();
      throw new Error("something else answered");
    });
  }

  async #request<T>(path: string, call: Call, take: (response: Response) => Promise<T>) {
    const late = new AbortController();
    const timer = setTimeout(
      () => late.abort(new Error(`it took over ${call.timeoutMs} ms`)),
      call.timeoutMs,
    ).unref();
    const signal = call.signal ? AbortSignal.any([call.signal, late.signal]) : late.signal;
    let refused: Refused;
    try {
      const token = typeof this.#token === "string" ? this.#token : await ask(this.#token, signal);
      const response = await this.#fetch(this.#base + path, {
        method: call.body === undefined ? "GET" : "POST",
        body: call.body,
        headers: {
          Authorization: bearer(token),
          "Content-Type": "application/json",
          ...call.headers,
        },
        // Followed, a redirect would turn a POST into a GET that succeeds.
        redirect: "manual",
        signal,
      });
      if (response.ok || response.status === 304) return await take(response);
      const text = await response.text();
      if (!response.headers.get("Content-Type")?.startsWith("application/problem+json")) {
        throw new Error(`something else answered with status ${response.status}`);
      }
      refused = new Refused(JSON.parse(text), response.headers.get("Retry-After"));
    } catch (cause) {
      call.signal?.throwIfAborted();
      // With no query: a filter may quote a row.
      const url = this.#base + path.replace(/\?.*/, "");
      const why = cause instanceof Error ? cause.message : cause;
      throw new Unreachable(`Carbon did not answer at ${url}: ${why}.`, { cause });
    } finally {
      clearTimeout(timer);
    }
    throw refused;
  }
}

/** The header's value. It is checked here, because fetch would quote a bad one in its error. */
function bearer(token: string): string {
  if (typeof token !== "string" || !/^[\x21-\x7e]+$/.test(token)) {
    throw new TypeError("`token` must be an API token, with no space or line break in it.");
  }
  return `Bearer ${token}`;
}

/** Waits for the function's token, or until the signal aborts. */
function ask(give: () => string | Promise<string>, signal: AbortSignal): Promise<string> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const abort = () => reject(signal.reason);
    const given = Promise.resolve(give());
    signal.addEventListener("abort", abort);
    given.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
