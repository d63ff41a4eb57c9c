import java.util.Random;

/** Four methods with fixed shares of the work. {@code -Dtax=16} raises the smallest by 5 points. */
public final class Steady {
    private Steady() {}

    static long parse(long rounds) {
        long state = 1;
        for (long round = 0; round < rounds; round++) state = state * state + (state >>> 3) + 1;
        return state;
    }

    static long price(long rounds) {
        long state = 2;
        for (long round = 0; round < rounds; round++) state = state * state + (state >>> 3) + 1;
        return state;
    }

    static long render(long rounds) {
        long state = 3;
        for (long round = 0; round < rounds; round++) state = state * state + (state >>> 3) + 1;
        return state;
    }

    static long tax(long rounds) {
        long state = 4;
        for (long round = 0; round < rounds; round++) state = state * state + (state >>> 3) + 1; // planted
        return state;
    }

    public static void main(String[] arguments) {
        long tax = Long.getLong("tax", 10);
        Random random = new Random(1);
        Runnable order = () -> {
            // Orders of one size would beat against the timer, which makes short captures noisy.
            long size = 1000 + random.nextInt(2000);
            Harness.sink += parse(40 * size) + price(30 * size) + render(20 * size) + tax(tax * size);
        };
        Harness.repeatFor(700, order);
        Harness.ready();
        while (true) {
            order.run();
        }
    }
}
