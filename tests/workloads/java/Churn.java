import java.util.function.LongUnaryOperator;

/**
 * Loads twin classes one after the other and has each unloaded, so that methods and their code take
 * over the addresses of their predecessors. Each class is called through frames that spell out the
 * low bits of its number, so a stack shows whether the name at its top is right.
 */
public final class Churn {
    private static final int BITS = 6;

    private Churn() {}

    static long zero(LongUnaryOperator twin, int number, int bit) {
        return spell(twin, number, bit + 1);
    }

    static long one(LongUnaryOperator twin, int number, int bit) {
        return spell(twin, number, bit + 1);
    }

    static long spell(LongUnaryOperator twin, int number, int bit) {
        if (bit == BITS) {
            return twin.applyAsLong(number);
        }
        return (number >> bit & 1) == 0 ? zero(twin, number, bit) : one(twin, number, bit);
    }

    static void run(int number, long millis) throws ReflectiveOperationException {
        LongUnaryOperator twin = new Twins().make(number);
        Harness.repeatFor(millis, () -> Harness.sink += spell(twin, number, 0));
    }

    public static void main(String[] arguments) throws Exception {
        Harness.ready();
        for (int number = 1; ; number++) {
            // Some live for less than the profiler takes to look at them.
            run(number, number % 3 == 0 ? 3 : 20);
            System.gc();
        }
    }
}
