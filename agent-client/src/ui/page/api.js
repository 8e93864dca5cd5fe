// Calls to guestctl, and the notice that shows while they do not get through.

import { byId, visible } from "./format.js";

/**
 * @typedef {object} Command
 * @property {string} id
 * @property {number} sequence
 * @property {string} command
 * @property {boolean} command_truncated
 * @property {string} runtime
 * @property {?string} context
 * @property {string} user
 * @property {string} cwd
 * @property {string} status
 * @property {string} result
 * @property {?string} error
 * @property {?number} exit_code
 * @property {?string} start_date
 * @property {?number} duration_ms
 * @property {?number} cpu_ms
 * @property {?number} peak_memory_bytes
 * @property {number} stdout_bytes
 * @property {number} stderr_bytes
 * @property {Record<string, string>} labels
 */

/** An answer that asking again would not change. */
export class Refusal extends Error {}

/**
 * @param {string} call
 * @param {Record<string, string | number>} query
 */
export function address(call, query) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value)]);
  return `api/${call}?${new URLSearchParams(pairs)}`;
}

/**
 * @param {string} call
 * @param {Record<string, string | number>} query
 * @param {RequestInit} [options]
 */
export async function request(call, query, options) {
  const response = await fetch(address(call, query), options).catch(() => {
    throw new Error("guestctl ui is unreachable");
  });
  if (response.ok) return response;
  if (response.status === 403) throw new Refusal("This address has expired. Open the new one.");
  const { error } = await response.json();
  throw response.status === 503
    ? new Error(`The agent is unreachable: ${error}`)
    : new Refusal(error);
}

/** @param {unknown} error Nothing, once calls get through again. */
export function showAway(error) {
  const notice = byId("away");
  const text = error ? `⚠ ${visible(messageOf(error))}. Trying again…` : "";
  notice.hidden = !error;
  if (notice.textContent !== text) notice.textContent = text;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {number} milliseconds */
export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * The frames of a response, as many at a time as have arrived whole.
 * @param {Response} response
 * @returns {AsyncGenerator<{kind: number, bytes: Uint8Array}>}
 */
export async function* frames(response) {
  const reader = response.body?.getReader();
  let buffer = new Uint8Array();
  for (let read; reader && !(read = await reader.read()).done; ) {
    const joined = new Uint8Array(buffer.length + read.value.length);
    joined.set(buffer);
    joined.set(read.value, buffer.length);
    buffer = joined;
    while (buffer.length >= 5) {
      const end = 5 + new DataView(buffer.buffer, buffer.byteOffset).getUint32(1);
      if (buffer.length < end) break;
      yield { kind: buffer[0], bytes: buffer.subarray(5, end) };
      buffer = buffer.subarray(end);
    }
  }
}
