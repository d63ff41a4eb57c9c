import java.util.concurrent.CountDownLatch;

/**
 * One thread sleeps and waits for a monitor, and times both. Another is parked for good. An argument
 * adds so many threads that mostly sleep.
 */
public final class Blocking {
    private static final Object MONITOR = new Object();
    private static volatile boolean held;

    private Blocking() {}

    static void nap() throws InterruptedException {
        Thread.sleep(6);
    }

    static void enter() {
        synchronized (MONITOR) {
            Harness.sink++;
        }
    }

    static void hold() {
        synchronized (MONITOR) {
            held = true;
            uninterrupted(() -> Thread.sleep(20));
        }
    }

    static void stuck() {
        uninterrupted(() -> new CountDownLatch(1).await());
    }

    static void potter() {
        while (true) {
            Harness.repeatFor(2, () -> Harness.sink++);
            uninterrupted(() -> Thread.sleep(4000));
        }
    }

    static String round() {
        long[] nanos = new long[2];
        for (int round = 0; round < 60; round++) {
            long start = System.nanoTime();
            uninterrupted(Blocking::nap);
            nanos[0] += System.nanoTime() - start;
            held = false;
            new Thread(Blocking::hold).start();
            while (!held) {
                Thread.yield();
            }
            start = System.nanoTime();
            enter();
            nanos[1] += System.nanoTime() - start;
        }
        return "Blocking.nap=" + nanos[0] + " Blocking.enter=" + nanos[1];
    }

    private interface Wait {
        void run() throws InterruptedException;
    }

    private static void uninterrupted(Wait wait) {
        try {
            wait.run();
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) {
        new Thread(Blocking::stuck, "waiting-for-a-latch-that-never-opens").start();
        for (int left = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 0; left > 0; left--) {
            new Thread(Blocking::potter).start();
            uninterrupted(() -> Thread.sleep(2));
        }
        Harness.readyWith(Blocking::round);
    }
}
