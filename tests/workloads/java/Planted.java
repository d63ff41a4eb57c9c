import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/**
 * A heap with known objects in it. Its arguments are how many thousands of each to plant, and then
 * what to do: leave them "fresh", or "collect" once. It then can also "churn" for ever, have
 * "parked" virtual threads, or "watch" for pauses and answer with the longest.
 */
public final class Planted {
    private static final List<Object> KEPT = new ArrayList<>();
    private static final AtomicLong LONGEST_PAUSE = new AtomicLong();
    private static volatile Object garbage;

    /** One reference, and 12 bytes of primitives. */
    static class Point {
        Point next;
        int x;
        long y;
    }

    /** Two more references, and 3 more bytes. */
    static final class Pixel extends Point {
        static long notInTheObject;
        List<String> tags;
        int[] layers;
        char symbol;
        boolean visible;
    }

    /** Its arrays have 16 elements, of which 3 are used. */
    static final class Sparse {}

    private Planted() {}

    public static void main(String[] arguments) throws ReflectiveOperationException, InterruptedException {
        plant(1000 * Integer.parseInt(arguments[0]));
        if (arguments[1].equals("parked")) {
            parkVirtualThreads(100);
        }
        if (!arguments[1].equals("fresh")) {
            // An object that spans several of G1's regions.
            KEPT.add(new long[3_000_000]);
            System.gc();
            // These die in the midst of living objects, where a collector may leave them lying.
            for (int index = 0; index < KEPT.size() - 200; index += 100) {
                ((Pixel) KEPT.get(index)).next = null;
            }
            System.gc();
        }
        Harness.readyWith(() -> "pause=" + LONGEST_PAUSE.getAndSet(0));
        while (arguments[1].equals("churn")) {
            garbage = new byte[4096];
        }
        while (arguments[1].equals("watch")) {
            long before = System.nanoTime();
            LockSupport.parkNanos(500_000);
            LONGEST_PAUSE.accumulateAndGet(System.nanoTime() - before, Math::max);
        }
        Thread.sleep(Long.MAX_VALUE);
    }

    /** By reflection, so that this compiles on JDK 8. */
    private static void parkVirtualThreads(int count) throws ReflectiveOperationException, InterruptedException {
        for (int index = 0; index < count; index++) {
            Runnable task = () -> {
                while (true) {
                    LockSupport.park();
                }
            };
            Thread thread = (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
            while (thread.getState() != Thread.State.WAITING) {
                Thread.sleep(1);
            }
            KEPT.add(thread);
        }
    }

    /** Garbage of the same class lies between the objects that are kept. */
    private static void plant(int count) {
        Sparse element = new Sparse();
        for (int index = 0; index < count; index++) {
            Sparse[] sparse = new Sparse[16];
            sparse[0] = sparse[7] = sparse[15] = element;
            Pixel pixel = new Pixel();
            pixel.next = new Point();
            KEPT.add(pixel);
            KEPT.add(sparse);
            if (index % 10 == 0) {
                garbage = new Point();
            }
        }
        garbage = null;
    }
}
