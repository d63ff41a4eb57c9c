// What the two shells provide.
declare const Bun: { argv: string[] };
declare const console: { log(text: string): void };
declare function print(text: string): void;
declare function noInline(work: unknown): void;
declare function require(name: string): unknown;
declare module "bun:jsc" {
  function noInline(work: unknown): void;
  function profile(work: () => void): { functions: string };
}
