// Functions that share a name or have none. Each does the same amount of work.

const vm = require("node:vm");
const { serve } = require("./harness.js");

function spin() {
  let state = 1;
  for (let round = 0; round < 200_000; round++) state = (Math.imul(state, 31) + round) | 0;
  return state;
}
globalThis.spin = spin;

class Cart {
  pattern = /class Decoy {["'`]/;
  total() {
    return spin() / 2 / `${{ text: "}" }.text}`.length;
  }
  static create() {
    return spin() + 1;
  }
  get size() {
    return this.#count() + 1;
  }
  #count() {
    const helper = {
      nested() {
        return spin() + 1;
      },
    };
    return helper.nested() + 1;
  }
  handler = () => spin() + 1;
  "private text"() {
    return spin() + 1;
  }
}

const Käufer = class extends Cart {
  total() {
    return spin() + 1;
  }
};

function Legacy() {}
Legacy.prototype.total = function total() {
  return spin() + 1;
};
Legacy.prototype.inferred = function () {
  return spin() + this.total.length;
};

const createSource = (addend) => `(function () { return spin() + ${addend}; })`;
const [cart, buyer, legacy] = [new Cart(), new Käufer(), new Legacy()];
const functions = [
  () => spin() + 1, // first anonymous
  () => spin() + 2, // second anonymous
  ...[1, 2].flatMap((addend) => [
    new Function(`return spin() + ${addend};`),
    vm.runInThisContext(createSource(addend)),
    vm.runInThisContext(`${createSource(addend)}\n//# sourceURL=views/page.js`),
    vm.runInThisContext(createSource(addend), { filename: "/reloaded/module.js" }),
    vm.runInThisContext(createSource(0), { filename: `/directory${addend}/same.js` }),
  ]),
  vm.runInThisContext(
    `${createSource(3)}\n//# sourceURL=https://user:private@cdn.test/remote.js?private`,
  ),
];

function runAll() {
  cart.total();
  Cart.create();
  cart.handler(cart.size);
  cart["private text"]();
  buyer.total();
  legacy.total();
  legacy.inferred();
  for (const run of functions) run();
}

const loadModule = (addend) =>
  import(`data:text/javascript,export default ${createSource(addend)}`);
Promise.all([1, 2].map(loadModule)).then((modules) => {
  functions.push(...modules.map((module) => module.default));
  serve(runAll, { warmUpMillis: 200 });
});
