import java.util.Arrays;

/** Reads the clock at the bottom of a recursion, and reports the median gap that interrupts leave. */
public final class Stall {
    private static final long SHORTEST_GAP = 700;
    private static final int[] GAPS = new int[1 << 20];
    private static volatile int count;

    private Stall() {}

    static long watch(long nanos) {
        long previous = System.nanoTime();
        for (long end = previous + nanos; previous < end; ) {
            long now = System.nanoTime();
            if (now - previous > SHORTEST_GAP && count < GAPS.length) {
                GAPS[count++] = (int) (now - previous);
            }
            previous = now;
        }
        return previous;
    }

    static long descend(int depth, long nanos) {
        return depth == 1 ? watch(nanos) : descend(depth - 1, nanos) + 1;
    }

    static String report() {
        int[] gaps = Arrays.copyOf(GAPS, count);
        Arrays.sort(gaps);
        count = 0;
        return "nanos=" + (gaps.length == 0 ? 0 : gaps[gaps.length / 2]);
    }

    public static void main(String[] arguments) {
        int depth = Integer.parseInt(arguments[0]);
        Harness.repeatFor(1000, () -> Harness.sink += descend(depth, 1000));
        Harness.readyWith(Stall::report);
        while (true) {
            Harness.sink += descend(depth, 10_000_000);
        }
    }
}
