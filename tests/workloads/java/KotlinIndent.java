import java.lang.reflect.Method;

/** Runs a function of Kotlin's standard library that consists mostly of inlined calls. */
public final class KotlinIndent {
    private KotlinIndent() {}

    public static void main(String[] arguments) throws ReflectiveOperationException {
        Method replaceIndent = Class.forName("kotlin.text.StringsKt")
                .getMethod("replaceIndent", String.class, String.class);
        replaceIndent.setAccessible(true);
        Harness.ready();
        for (;;) {
            Harness.sink = replaceIndent.invoke(null, "  a\n   b\n\n  c\n  d", " ").hashCode();
        }
    }
}
