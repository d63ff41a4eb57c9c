/**
 * Call sites in known states. Compile only {@code Sites.calls}, with C1 and without inlining, and
 * its six are all that the code cache has.
 */
public final class Sites {
    interface Priced {
        int price();
    }

    static final class Book implements Priced {
        @Override public int price() { return 12; }
    }

    static final class Lamp implements Priced {
        @Override public int price() { return 40; }
    }

    static final class Mug implements Priced {
        @Override public int price() { return 7; }
    }

    private Sites() {}

    static int tax() {
        return 1;
    }

    static int calls(Priced same, Priced varying) {
        int sum = tax() + same.price() + same.price() + same.price() + varying.price();
        return sum < 0 ? varying.price() : sum;
    }

    /** For each line of input it collects twice, starts a thread and loads classes. */
    public static void main(String[] arguments) throws InterruptedException {
        Priced[] items = {new Book(), new Lamp(), new Mug()};
        for (int call = 0; call < 100_000; call++) {
            Harness.sink += calls(items[0], items[call % 3]);
        }
        // Before JDK 23, a changed inline cache settles at the next safepoint.
        System.gc();
        Harness.readyWith(() -> {
            for (int block = 0; block < 100_000; block++) {
                Harness.sink += String.format("%1000d", block).length();
            }
            System.gc();
            System.gc();
            new Thread().start();
            Harness.repeatFor(300, Thread::yield);
            return "done=1";
        });
        Thread.sleep(Long.MAX_VALUE);
    }
}
