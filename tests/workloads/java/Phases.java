/** Methods and loops that time themselves. Tests find the loops by the comments on their lines. */
public final class Phases {
    private static final long[] TABLE = new long[4096];

    private Phases() {}

    static long hash(long rounds) {
        long state = 1;
        for (long round = 0; round < rounds; round++) {
            state = (state ^ (state >>> 29)) * 0xbf58476d1ce4e5b9L + round;
        }
        return state;
    }

    static long collatz(long limit) {
        long steps = 0;
        for (long start = 1; start < limit; start++) {
            for (long value = start; value != 1; steps++) {
                value = (value & 1) == 0 ? value >> 1 : 3 * value + 1;
            }
        }
        return steps;
    }

    static long threeLoops(long rounds) {
        long state = 7;
        for (long round = 0; round < rounds; round++) { // first
            state = state * 6364136223846793005L + (state >>> 17); // first
        }
        Harness.lap(2);
        for (long round = 0; round < rounds; round++) { // second
            state += TABLE[(int) (state >>> 52)] + state * 31 + round; // second
        }
        Harness.lap(3);
        for (long round = 0; round < 3 * rounds; round++) { // third
            state = Long.MAX_VALUE - (state << 7) * (state >>> 3) + round; // third
        }
        Harness.lap(4);
        return state;
    }

    static void round(long size) {
        Harness.sink += hash(5 * size);
        Harness.lap(0);
        Harness.sink += collatz(size / 100);
        Harness.lap(1);
        Harness.sink += threeLoops(size);
    }

    public static void main(String[] arguments) {
        long size = Long.getLong("size", 400_000);
        Harness.repeatFor(700, () -> round(size));
        Harness.ready("hash", "collatz", "first", "second", "third");
        while (true) {
            round(size);
        }
    }
}
