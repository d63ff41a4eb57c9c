import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.function.Supplier;

/**
 * How a workload talks to its test. It prints "ready", answers each line of input with the CPU time
 * of its phases since the last one, and exits at the end of its input.
 */
final class Harness {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    private static final AtomicLongArray NANOS = new AtomicLongArray(16);
    private static long lastLap;

    /** Results go here, so that the compiler cannot drop the work. */
    static volatile long sink;

    private Harness() {}

    /** Charges this thread's CPU time since the last lap to a phase. */
    static void lap(int phase) {
        long now = THREADS.getCurrentThreadCpuTime();
        NANOS.addAndGet(phase, now - lastLap);
        lastLap = now;
    }

    static void repeatFor(long millis, Runnable work) {
        for (long end = System.nanoTime() + millis * 1_000_000; System.nanoTime() < end; ) {
            work.run();
        }
    }

    static void ready(String... phases) {
        readyWith(() -> {
            StringBuilder line = new StringBuilder();
            for (int phase = 0; phase < phases.length; phase++) {
                line.append(phases[phase]).append('=').append(NANOS.getAndSet(phase, 0)).append(' ');
            }
            return line.toString();
        });
    }

    /** For a workload that answers with other measurements, as {@code name=number} pairs. */
    static void readyWith(Supplier<String> measurements) {
        Thread listener = new Thread(() -> answer(measurements), "harness");
        listener.setDaemon(true);
        listener.start();
        System.out.println("ready");
    }

    private static void answer(Supplier<String> measurements) {
        try {
            while (System.in.read() >= 0) {
                System.out.println(measurements.get());
            }
        } catch (IOException error) {
            error.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }
}
