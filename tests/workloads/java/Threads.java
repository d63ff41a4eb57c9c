import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.LongUnaryOperator;

/** Threads with long names, which run a class whose name is meant to break reports. */
public final class Threads {
    private Threads() {}

    private static final class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) {
            return defineClass(null, bytes, 0, bytes.length);
        }
    }

    public static void main(String[] arguments) throws Exception {
        byte[] bytes = Files.readAllBytes(Paths.get(System.getProperty("java.class.path"), "Twin000000.class"));
        String renamed = new String(bytes, StandardCharsets.ISO_8859_1).replace("Twin000000", "<a>\u001bc\nb \"c");
        Class<?> loaded = new Loader().define(renamed.getBytes(StandardCharsets.ISO_8859_1));
        LongUnaryOperator work = (LongUnaryOperator) loaded.getConstructor().newInstance();
        for (String name : new String[] {"order-processing-pool-7-worker-12", "\u65e5\u672c\u8a9e\u306e\u30b9\u30ec\u30c3\u30c9\u001b[2J"}) {
            new Thread(() -> Harness.repeatFor(1_000_000, () -> Harness.sink += work.applyAsLong(1)), name).start();
        }
        Harness.ready();
    }
}
