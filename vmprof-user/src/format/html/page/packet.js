// Unpacks a `Packet` of `../mod.rs`: postcard, deflated, in base64.

import { byId } from "./dom.js";

/** @typedef {{ json: any, columns: Record<string, Uint32Array> }} Packet */

/**
 * @param {string} id
 * @returns {Promise<Packet>}
 */
export async function unpack(id) {
  const text = atob(byId(id).textContent);
  const deflated = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) deflated[index] = text.charCodeAt(index);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
  return decode(new Uint8Array(await new Response(stream).arrayBuffer()));
}

/** @param {Uint8Array} bytes */
function decode(bytes) {
  let position = 0;
  /** @param {number} length */
  const numbers = (length) => {
    const values = new Uint32Array(length);
    let next = position;
    for (let index = 0; index < length; index++) {
      let byte = bytes[next++];
      let value = byte & 127;
      for (let shift = 7; byte > 127; shift += 7) {
        byte = bytes[next++];
        value |= (byte & 127) << shift;
      }
      values[index] = value;
    }
    position = next;
    return values;
  };
  const number = () => numbers(1)[0];
  const string = () => {
    const length = number();
    position += length;
    return new TextDecoder().decode(bytes.subarray(position - length, position));
  };
  /** @type {Packet} */
  const packet = { json: JSON.parse(string()), columns: {} };
  for (let left = number(); left > 0; left--) packet.columns[string()] = numbers(number());
  return packet;
}
