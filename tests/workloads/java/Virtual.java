/** Virtual threads that yield in the middle of their work. It compiles on JDK 8, and runs on 21. */
public final class Virtual {
    private Virtual() {}

    static long crunch() {
        long state = 1;
        for (long round = 0; round < 20_000; round++) {
            state = state * 6364136223846793005L + (state >>> 17);
        }
        return state;
    }

    static void serve() {
        for (int request = 0; request < 50; request++) {
            Harness.sink += crunch();
            Thread.yield();
        }
    }

    static void task() {
        serve();
    }

    static void runBatch() {
        try {
            Thread[] threads = new Thread[20];
            for (int index = 0; index < threads.length; index++) {
                Runnable task = Virtual::task;
                threads[index] = (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
            }
            for (Thread thread : threads) {
                thread.join();
            }
        } catch (ReflectiveOperationException | InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) {
        Harness.repeatFor(1000, Virtual::runBatch);
        Harness.ready();
        while (true) {
            runBatch();
        }
    }
}
