/** A thread that blocks for 400 ms on entry to a synchronized method. */
public class Synchronized {
    static int entryCount;

    static synchronized void enter() {
        entryCount++;
    }

    public static void main(String[] arguments) throws InterruptedException {
        Thread waiter = new Thread(Synchronized::enter);
        synchronized (Synchronized.class) {
            waiter.start();
            Thread.sleep(400);
        }
        waiter.join();
    }
}
