// What `../code.rs` packs: where spots lie, and the code itself. The first screen needs none of it.

/** @import { Packet } from "./packet.js" */

/** @typedef {{ function: number, activity: number, address: number, size: number, generated: boolean }} Version */

/** @typedef {{ number: number, instructions: [offset: number, length: number, text: string][] }} Block */

/** @typedef {{ from?: number, to?: number, line?: number, column?: number, exact: boolean }} Place */

export class Code {
  /** @param {Packet} packet */
  constructor({ json, columns }) {
    /** @type {Version[]} */
    this.versions = json.versions;
    /** @type {Record<number, [index: number, text: string][] | undefined>} */
    this.bytecodes = json.bytecodes;
    /** @type {Record<number, Record<number, string> | undefined>} */
    this.lines = json.lines;
    /** @type {Record<number, Block[] | undefined>} */
    this.blocks = json.blocks;
    this.columns = columns;
    this.spotOffsets = columns.spotOffsets;
    this.spotDepths = columns.spotDepths;
  }

  /**
   * -1 for the mark of a truncation.
   * @param {number} spot
   */
  versionOf(spot) {
    return this.columns.spotVersions[spot] - 1;
  }

  /**
   * @param {number} spot
   * @returns {Place | undefined}
   */
  placeOf(spot) {
    const names = ["spotFroms", "spotTos", "spotLines", "spotColumns", "spotExacts"];
    const values = names.map((name) => this.columns[name][spot]);
    const [from, to, line, column, exact] = values.map((it) => (it === 0 ? undefined : it - 1));
    return exact === undefined ? undefined : { from, to, line, column, exact: exact === 1 };
  }
}
