import java.io.ByteArrayOutputStream;
import java.util.Arrays;
import javax.tools.ToolProvider;

/** Warms up for some seconds, runs javac again and again, and reports the mean time of a run. */
public final class Compiling {
    private static long nanos;
    private static int runs;

    private Compiling() {}

    static void compile(String[] options) {
        long start = System.nanoTime();
        ByteArrayOutputStream messages = new ByteArrayOutputStream();
        if (ToolProvider.getSystemJavaCompiler().run(null, messages, messages, options) != 0) {
            throw new IllegalStateException(messages.toString());
        }
        count(System.nanoTime() - start);
    }

    static synchronized void count(long elapsed) {
        nanos += elapsed;
        runs++;
    }

    static synchronized String report() {
        long mean = nanos / Math.max(1, runs);
        nanos = runs = 0;
        return "nanos=" + mean;
    }

    public static void main(String[] arguments) {
        String[] options = Arrays.copyOfRange(arguments, 1, arguments.length);
        Harness.repeatFor(1000 * Long.parseLong(arguments[0]), () -> compile(options));
        Harness.readyWith(Compiling::report);
        while (true) {
            compile(options);
        }
    }
}
