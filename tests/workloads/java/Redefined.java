import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * An agent that replaces a class again and again while two threads each call one of its methods.
 * The arguments are "redefine" or "retransform", and the interval in milliseconds.
 */
public final class Redefined {
    private static Instrumentation instrumentation;

    private Redefined() {}

    /** Its methods have one size, so that they reuse each other's memory. */
    static final class Subject {
        private Subject() {}

        static void runLeft() {
            for (int index = 0; index < 20_000; index++) {
                Harness.sink = index * 31;
            }
        }

        static void runRight() {
            for (int index = 0; index < 20_000; index++) {
                Harness.sink = index * 33;
            }
        }
    }

    public static void premain(String arguments, Instrumentation value) {
        instrumentation = value;
    }

    public static void main(String[] arguments) throws Exception {
        byte[] bytes = Files.readAllBytes(
                Paths.get(Subject.class.getResource("Redefined$Subject.class").toURI()));
        new Thread(() -> { for (;;) Subject.runLeft(); }, "left").start();
        new Thread(() -> { for (;;) Subject.runRight(); }, "right").start();
        Harness.ready();
        for (int round = 1; ; round++) {
            Thread.sleep(Integer.parseInt(arguments[1]));
            if (arguments[0].equals("redefine")) {
                instrumentation.redefineClasses(new ClassDefinition(Subject.class, bytes));
            } else {
                instrumentation.retransformClasses(Subject.class);
            }
            if (round % 3 == 0) {
                // Some releases free old methods only in a collection.
                System.gc();
            }
        }
    }
}
