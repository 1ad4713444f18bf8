import { Refused, Unreachable } from "./errors.js";

interface Call {
  /** JSON, which makes the call a POST. */
  body?: string;
  headers?: Record<string, string>;
  timeoutMs: number;
}

interface Answer<T> {
  /** Undefined for 304. */
  body: T | undefined;
  etag: string | null;
}

/** One try at one request. It throws only `Refused` and `Unreachable`. */
export class Transport {
  readonly #base: string;
  readonly #token: string;
  readonly #fetch: typeof fetch;

  constructor(url: string, token: string, fetcher: typeof fetch) {
    const base = URL.canParse(url) ? new URL(url) : undefined;
    if (!base || !/^https?:$/.test(base.protocol) || base.username || base.password) {
      throw new TypeError("`url` must be Carbon's http or https address, with no login in it.");
    }
    // Checked here, because fetch would quote a bad header in its error.
    if (typeof token !== "string" || !/^[\x21-\x7e]+$/.test(token)) {
      throw new TypeError("`token` must be an API token, with no space or line break in it.");
    }
    this.#base = `${base.origin}${base.pathname.replace(/\/+$/, "")}/api/v1`;
    this.#token = token;
    this.#fetch = fetcher;
  }

  async json<T>(path: string, call: Call): Promise<T> {
    const { body } = await this.send<T>(path, call);
    if (body === undefined) throw new Unreachable(`${this.#base}${path} answered with nothing.`);
    return body;
  }

  async send<T>(path: string, call: Call): Promise<Answer<T>> {
    const url = this.#base + path;
    let refused: Refused;
    try {
      const response = await this.#fetch(url, {
        method: call.body === undefined ? "GET" : "POST",
        body: call.body,
        headers: {
          Authorization: `Bearer ${this.#token}`,
          "Content-Type": "application/json",
          ...call.headers,
        },
        // Followed, a redirect would turn a POST into a GET that succeeds.
        redirect: "manual",
        signal: AbortSignal.timeout(call.timeoutMs),
      });
      const [text, etag] = [await response.text(), response.headers.get("ETag")];
      if (response.status === 304) return { body: undefined, etag };
      if (response.ok) return { body: JSON.parse(text), etag };
      if (!response.headers.get("Content-Type")?.startsWith("application/problem+json")) {
        throw new Error(`something else answered with status ${response.status}`);
      }
      refused = new Refused(JSON.parse(text), response.headers.get("Retry-After"));
    } catch (cause) {
      const why = cause instanceof Error ? cause.message : cause;
      throw new Unreachable(`Carbon did not answer at ${url}: ${why}.`, { cause });
    }
    throw refused;
  }
}
