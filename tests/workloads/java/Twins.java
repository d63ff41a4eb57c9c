import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.LongUnaryOperator;

/** Loads {@link Twin000000} under other numbers. Its classes can be unloaded once it is unreachable. */
final class Twins extends ClassLoader {
    private static final String TEMPLATE = template();

    private static String template() {
        try {
            byte[] bytes = Files.readAllBytes(Paths.get(System.getProperty("java.class.path"), "Twin000000.class"));
            return new String(bytes, StandardCharsets.ISO_8859_1);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    LongUnaryOperator make(int number) throws ReflectiveOperationException {
        String renamed = TEMPLATE.replace("Twin000000", String.format("Twin%06d", number));
        byte[] bytes = renamed.getBytes(StandardCharsets.ISO_8859_1);
        return (LongUnaryOperator) defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
    }
}
