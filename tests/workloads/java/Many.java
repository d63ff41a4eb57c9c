import java.util.function.LongUnaryOperator;

/** Runs as many twin classes as the argument says, in turn. */
public final class Many {
    private Many() {}

    public static void main(String[] arguments) throws Exception {
        LongUnaryOperator[] twins = new LongUnaryOperator[Integer.parseInt(arguments[0])];
        Twins loader = new Twins();
        for (int number = 0; number < twins.length; number++) {
            twins[number] = loader.make(number + 1);
            Harness.sink += twins[number].applyAsLong(1);
        }
        Harness.ready();
        while (true) {
            for (LongUnaryOperator twin : twins) {
                Harness.sink += twin.applyAsLong(1);
            }
        }
    }
}
