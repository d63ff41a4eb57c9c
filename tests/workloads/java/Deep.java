/** Spins at the bottom of a recursion whose depth is the argument; with a second one, on that many threads. */
public final class Deep {
    private Deep() {}

    static long spin() {
        long state = 1;
        for (long round = 0; round < 2_000_000; round++) {
            state = state * 6364136223846793005L + (state >>> 17);
        }
        return state;
    }

    static long descend(int depth) {
        return depth == 1 ? spin() : descend(depth - 1) + 1;
    }

    public static void main(String[] arguments) {
        int depth = Integer.parseInt(arguments[0]);
        for (int more = arguments.length > 1 ? Integer.parseInt(arguments[1]) : 1; more > 1; more--) {
            new Thread(() -> {
                while (true) {
                    Harness.sink += descend(depth);
                }
            }).start();
        }
        Harness.ready();
        while (true) {
            Harness.sink += descend(depth);
        }
    }
}
