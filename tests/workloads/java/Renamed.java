/** A pool thread that takes the name of each job. The arguments are the prefix of those names. */
public class Renamed {
    static volatile long sink;

    static void spin(int millis) {
        for (long end = System.nanoTime() + millis * 1_000_000L; System.nanoTime() < end; ) sink++;
    }

    static void export() {
        spin(300);
    }

    static void ping() {
        spin(100);
    }

    public static void main(String[] arguments) throws InterruptedException {
        Thread worker = new Thread(() -> {
            for (int round = 0; round < 2; round++) {
                Thread.currentThread().setName(arguments[0] + "export");
                export();
                Thread.currentThread().setName(arguments[0] + "ping");
                ping();
            }
            Thread.currentThread().setName("idle");
            spin(100);
        });
        worker.start();
        worker.join();
    }
}
