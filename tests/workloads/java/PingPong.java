import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.Pipe;
import java.util.concurrent.atomic.AtomicLong;

/** Two threads that pass one byte back and forth through pipes, and report the time of a round trip. */
public final class PingPong {
    private static final AtomicLong PASSES = new AtomicLong();
    private static long lastReport;

    private PingPong() {}

    static void relay(Pipe from, Pipe to) {
        ByteBuffer ball = ByteBuffer.allocateDirect(1);
        try {
            while (true) {
                ball.clear();
                from.source().read(ball);
                ball.flip();
                to.sink().write(ball);
                PASSES.incrementAndGet();
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static String report() {
        long elapsed = System.nanoTime() - lastReport;
        lastReport += elapsed;
        return "nanos=" + 2 * elapsed / Math.max(1, PASSES.getAndSet(0));
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        Pipe ping = Pipe.open();
        Pipe pong = Pipe.open();
        new Thread(() -> relay(ping, pong)).start();
        new Thread(() -> relay(pong, ping)).start();
        ping.sink().write(ByteBuffer.allocate(1));
        Thread.sleep(2000);
        Harness.readyWith(PingPong::report);
    }
}
