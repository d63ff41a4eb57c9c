/** Inlined callees whose loops have no safepoint under the Parallel collector. */
public final class Inlined {
    private Inlined() {}

    static int light(int state, int rounds) {
        for (int round = 0; round < rounds; round++) {
            state = state * 31 + (state >>> 7);
        }
        return state;
    }

    static int heavy(int state, int rounds) {
        for (int round = 0; round < rounds; round++) {
            state = (state ^ (state >>> 15)) * 0x2c1b3c6d + round;
        }
        return state;
    }

    static int outer(int rounds) {
        int state = light(1, rounds);
        Harness.lap(0);
        state = heavy(state, 2 * rounds);
        Harness.lap(1);
        for (int round = 0; round < rounds; round++) { // first
            state = state * state + (state >>> 3); // first
        }
        Harness.lap(2);
        for (int round = 0; round < 2 * rounds; round++) { // second
            state = (state >>> 5) * (state << 2) - round; // second
        }
        Harness.lap(3);
        return state;
    }

    public static void main(String[] arguments) {
        // Many short calls get the whole method compiled, with its callees inlined.
        Harness.repeatFor(1000, () -> Harness.sink += outer(200));
        Harness.ready("light", "heavy", "first", "second");
        while (true) {
            Harness.sink += outer(300_000);
        }
    }
}
