// A loop whose time is mostly on one line, with cheap lines on both sides of it.

/**
 * @param {Int32Array} cells
 * @param {number} count
 */
function work(cells, count) {
  let remainder = 1;
  let total = 0;
  for (let index = 0; index < count; index++) {
    total = (total + index) | 0;
    remainder = (0x7fffffff % ((remainder & 0xffff) + 3)) % ((index & 255) + 7); // divides
    total ^= cells[index & 1023];
    cells[(index + 1) & 1023] = total & 255;
    total = (total * 3) | 0;
    cells[(index + 2) & 1023] = total & 127;
  }
  return remainder + total;
}

const sharedCells = new Int32Array(1024);
for (const end = Date.now() + 1500; Date.now() < end; ) work(sharedCells, 20000);
