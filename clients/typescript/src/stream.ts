import { Unreachable } from "./errors.js";
import { parse } from "./json.js";

/** A read's answer as it arrives. Read it to its end, leave the loop, or `cancel` it. */
export interface Stream<T> extends AsyncIterable<T> {
  served_from: string;
  warning: string | null;
  cancel(): Promise<void>;
}

/** The pieces of a body. A transfer that breaks off throws, so no reader takes it for whole. */
export function bytesOf(response: Response, signal?: AbortSignal): Stream<Uint8Array> {
  const body = response.body as ReadableStream<Uint8Array>;
  const reader = body.getReader();
  const cancel = () => reader.cancel().catch(() => {});
  let started = false;
  return {
    served_from: response.headers.get("Carbon-Served-From") ?? "",
    warning: response.headers.get("Carbon-Warning"),
    cancel,
    async *[Symbol.asyncIterator]() {
      if (started) throw new TypeError("A stream can be read once. Open another.");
      started = true;
      try {
        for (let read; !(read = await reader.read()).done;) yield read.value;
      } catch (cause) {
        signal?.throwIfAborted();
        throw brokenOff(cause);
      } finally {
        await cancel();
      }
    },
  };
}

/** The rows of a body in JSON Lines. */
export function rowsOf<Row>(bytes: Stream<Uint8Array>): Stream<Row> {
  return {
    ...bytes,
    async *[Symbol.asyncIterator]() {
      const decoder = new TextDecoder();
      let rest = "";
      for await (const piece of bytes) {
        const lines = decoder.decode(piece, { stream: true }).split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop() ?? "";
        for (const line of lines) yield parse(line) as Row;
      }
      // Carbon ends every row's line. A proxy may pass on a broken transfer as a whole one.
      if (rest + decoder.decode()) throw brokenOff();
    },
  };
}

function brokenOff(cause?: unknown): Unreachable {
  return new Unreachable("The stream broke off before its last row. Read it again.", { cause });
}
