// For `jsc engine.js -- WHAT` and `bun engine.js WHAT`. WHAT is an opcode to stress for ever, or
// `shares`, which runs three functions under the engine's own sampler.

const isBun = typeof Bun !== "undefined";
const say = isBun ? console.log : print;
const bun = isBun ? require("bun:jsc") : undefined;

/** @type {Record<string, string>} */
const STATEMENTS = {
  op_mod: "result = large % small;",
  op_bitxor: "result = large ^ small;",
  op_get_by_id: "result = object.field;",
  op_new_object: "result = {};",
  op_eq: "result = digits == large;",
  op_call: "result = parse(digits);",
};

/** @param {string} opcode */
function stress(opcode) {
  const body = `let result; ${STATEMENTS[opcode].repeat(300)} return result;`;
  const run = new Function("large", "small", "object", "digits", "parse", body);
  const object = { field: 1 };
  say("ready");
  for (;;) run(1000003, 7, object, "1234567.1234567890123", Number.parseFloat);
}

/** @param {number} rounds */
function heavy(rounds) {
  let total = 1;
  for (let index = 0; index < rounds; index++) total = (total * 31 + index) % 65521;
  return total;
}

/** @param {number} rounds */
function medium(rounds) {
  let total = 1;
  for (let index = 0; index < rounds; index++) total = (total * 23 + index) % 65521;
  return total;
}

/** @param {number} rounds */
function light(rounds) {
  let total = 1;
  for (let index = 0; index < rounds; index++) total = (total * 17 + index) % 65521;
  return total;
}

function shares() {
  for (const end = Date.now() + 2500; Date.now() < end; ) {
    heavy(600000);
    medium(300000);
    light(100000);
  }
}

for (const work of [heavy, medium, light]) (bun?.noInline ?? noInline)(work);
const what = isBun ? Bun.argv[2] : Reflect.get(globalThis, "arguments")[0];
if (what !== "shares") stress(what);
else if (bun) say(bun.profile(shares).functions);
else shares();
