import java.io.IOException;
import java.nio.file.Path;
import org.graalvm.polyglot.Context;
import org.graalvm.polyglot.Source;
import org.graalvm.polyglot.Value;

/**
 * Runs a script on GraalJS and prints "ready". For each line of input, it then prints what the
 * script's function `answer` returns.
 */
public final class Guest {
    private Guest() {}

    public static void main(String[] arguments) throws IOException {
        Context.Builder builder = Context.newBuilder("js").allowExperimentalOptions(true);
        // So that the script's functions have been compiled when it is ready.
        builder.option("engine.BackgroundCompilation", "false");
        try (Context context = builder.build()) {
            context.eval(Source.newBuilder("js", Path.of(arguments[0]).toFile()).build());
            Value answer = context.getBindings("js").getMember("answer");
            System.gc();
            System.out.println("ready");
            while (System.in.read() >= 0) {
                System.out.println(answer.execute().asString());
            }
        }
    }
}
