/**
 * Inlined code with no safepoint in or around it. The argument selects {@code loops},
 * {@code polled}, {@code arithmetic} or {@code stub}. The test keeps the methods named
 * {@code run*} and {@code doNothing} from being inlined.
 */
public final class Unflagged {
    private static final int[] LONG_ARRAY = new int[1_600_000];
    private static final int[] SHORT_ARRAY = new int[64];
    private static final byte[] SOURCE = new byte[65536];
    private static final byte[] TARGET = new byte[65536];
    private static volatile int remainingRounds;
    // Volatile, so that the predicates of the inlined loops stay inside the loop around them.
    private static volatile int[] firstArray;
    private static volatile int[] secondArray;

    private Unflagged() {}

    static long checksum(int[] values) {
        long sum = 0;
        for (int index = 0; index < values.length; index++) {
            sum = sum * 31 + values[index];
        }
        return sum;
    }

    static long parity(int[] values) {
        long sum = 0;
        for (int index = 0; index < values.length / 3; index++) {
            sum = sum * 33 + values[index];
        }
        return sum;
    }

    static long runLoops(int[] first, int[] second) {
        return checksum(first) + parity(second);
    }

    static long runPolled(int[] first, int[] second, int rounds) {
        firstArray = first;
        secondArray = second;
        long sum = 0;
        for (remainingRounds = rounds; remainingRounds > 0; remainingRounds--) {
            sum += checksum(firstArray) + parity(secondArray);
        }
        return sum;
    }

    interface Mixer {
        long mix(long state);
    }

    static final class Multiplier implements Mixer {
        @Override
        public long mix(long state) {
            return scramble(state ^ state >>> 29) * 0xBF58476D1CE4E5B9L;
        }
    }

    static long scramble(long state) {
        return (state ^ state >>> 31) * 0x9E3779B97F4A7C15L;
    }

    static long neverCalled(long state) {
        return state * state;
    }

    static long runArithmetic(Mixer mixer, long state, int rounds) {
        for (int round = 0; round < rounds; round++) {
            state = rounds == 1 ? neverCalled(state) : mixer.mix(state) + 1;
        }
        return state;
    }

    static void copy() {
        System.arraycopy(SOURCE, 0, TARGET, 0, SOURCE.length);
    }

    static void copyNothing() {
        doNothing();
    }

    static void doNothing() {}

    static void runStub() {
        copy();
        copyNothing();
    }

    /** Returns one round of work, which is short unless {@code isTimed}. */
    static Runnable createRound(String mode, boolean isTimed) {
        int[] values = isTimed ? LONG_ARRAY : SHORT_ARRAY;
        Mixer mixer = new Multiplier();
        switch (mode) {
            case "loops":
                // A clock between the two loops would be a call that tells them apart.
                return () -> {
                    Harness.sink += runLoops(values, SHORT_ARRAY);
                    Harness.lap(0);
                    Harness.sink += runLoops(SHORT_ARRAY, values);
                    Harness.lap(1);
                };
            case "polled":
                // The safepoint poll of this loop is the next landmark after the inlined ones.
                return () -> {
                    Harness.sink += runPolled(values, SHORT_ARRAY, 2);
                    Harness.lap(0);
                    Harness.sink += runPolled(SHORT_ARRAY, values, 2);
                    Harness.lap(1);
                };
            case "arithmetic":
                return () -> {
                    Harness.sink += runArithmetic(mixer, Harness.sink, values.length);
                    Harness.lap(0);
                };
            default:
                return Unflagged::runStub;
        }
    }

    public static void main(String[] arguments) {
        Harness.repeatFor(1000, createRound(arguments[0], false));
        Runnable round = createRound(arguments[0], true);
        Harness.ready("first", "second");
        while (true) {
            round.run();
        }
    }
}
