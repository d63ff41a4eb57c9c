import java.util.function.LongUnaryOperator;

/** The class that {@link Twins} loads again and again under other numbers. */
public final class Twin000000 implements LongUnaryOperator {
    public Twin000000() {}

    @Override
    public long applyAsLong(long state) {
        for (long round = 0; round < 2000; round++) {
            state = state * 6364136223846793005L + (state >>> 17);
        }
        return state;
    }
}
