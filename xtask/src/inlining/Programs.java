import com.google.gson.Gson;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.Random;
import java.util.Scanner;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.commons.math3.linear.LUDecomposition;
import org.apache.commons.math3.linear.MatrixUtils;
import org.apache.commons.math3.stat.descriptive.DescriptiveStatistics;
import org.commonmark.parser.Parser;
import org.commonmark.renderer.html.HtmlRenderer;
import org.jsoup.Jsoup;
import org.mozilla.javascript.Context;
import org.mozilla.javascript.Script;
import org.mozilla.javascript.Scriptable;

/** {@code Programs NAME WARMUP_SECONDS}: prints "ready" after the warm-up, and runs until its input ends. */
public final class Programs {
    private static final Random RANDOM = new Random(1);
    private static final String EMAIL = "([a-z]+)\\.([a-z]+)@([a-z]+)\\.(com|org)";
    static volatile Object sink;

    static final class Order {
        int id = RANDOM.nextInt(100_000);
        String customer = createWord();
        double price = RANDOM.nextInt(10_000) / 100.0;
        List<String> tags = new ArrayList<>(List.of(createWord(), createWord()));
    }

    static String createWord() {
        StringBuilder word = new StringBuilder();
        RANDOM.ints(3 + RANDOM.nextInt(6), 'a', 'z' + 1).forEach(word::appendCodePoint);
        return word.toString();
    }

    /** Repeats {@code template}, with a random word for each {@code %}. */
    static String createText(String template) {
        return Pattern.compile("%").matcher(template.repeat(100)).replaceAll(match -> createWord());
    }

    static Callable<Object> createProgram(String name) throws Exception {
        List<Order> orders = new ArrayList<>();
        while (orders.size() < 2000) {
            orders.add(new Order());
        }
        String prose = createText("% % %.%@%.com, % 12 % %. ");
        switch (name) {
            case "gson":
                Gson gson = new Gson();
                return () -> gson.fromJson(gson.toJson(orders.subList(0, 100)), Order[].class);
            case "h2":
                return createDatabaseProgram(orders);
            case "jsoup":
                String html = createText("<div class=%><p>% % &amp; <a href='/%'>%</a></p><ul><li>%<li>%</ul></div>");
                return () -> Jsoup.parse(html).select("div > p a[href]").outerHtml();
            case "re2j":
                com.google.re2j.Pattern linear = com.google.re2j.Pattern.compile(EMAIL);
                return () -> linear.matcher(prose).replaceAll("$2");
            case "commonmark":
                String markdown = createText("# %\n\n% *%* % [%](/%) `%`\n\n- % **%**\n- %\n\n> % %\n\n");
                Parser parser = Parser.builder().build();
                HtmlRenderer renderer = HtmlRenderer.builder().build();
                return () -> renderer.render(parser.parse(markdown));
            case "rhino":
                Context context = Context.enter();
                Scriptable scope = context.initStandardObjects();
                Script script = context.compileString("(function () { var all = [], sum = 0;"
                        + "for (var i = 0; i < 500; i++) all.push({ key: 'k' + i % 37, value: i * 7 % 101 });"
                        + "all.sort(function (a, b) { return a.value - b.value; });"
                        + "all.forEach(function (row) { sum += row.key.length * row.value; });"
                        + "return sum; })()", "script", 1, null);
                return () -> script.exec(context, scope);
            case "commons-math":
                double[][] matrix = new double[60][];
                Arrays.setAll(matrix, row -> RANDOM.doubles(60).toArray());
                double[] values = RANDOM.doubles(4000).toArray();
                return () -> {
                    sink = new LUDecomposition(MatrixUtils.createRealMatrix(matrix)).getSolver().getInverse();
                    DescriptiveStatistics statistics = new DescriptiveStatistics(values);
                    return statistics.getPercentile(90) + statistics.getVariance() + statistics.getGeometricMean();
                };
            case "collections":
                return () -> indexOrders(orders);
            case "regex":
                Pattern backtracking = Pattern.compile(EMAIL);
                return () -> backtracking.matcher(prose).replaceAll("$2").toUpperCase().split("[ ,]+");
            case "streams":
                return () -> orders.stream().filter(order -> order.price > 10).collect(Collectors.groupingBy(
                        order -> order.customer.charAt(0), Collectors.summingDouble(order -> order.price)));
            case "decimals":
                return () -> formatInvoices(orders);
            case "arrays":
                int[] numbers = RANDOM.ints(4096, 0, 256).toArray();
                return () -> computeChecksum(numbers) + findMode(numbers) + countPrimes(4096);
            default:
                throw new IllegalArgumentException("unknown program " + name);
        }
    }

    static Callable<Object> createDatabaseProgram(List<Order> orders) throws Exception {
        Connection connection = DriverManager.getConnection("jdbc:h2:mem:orders;QUERY_CACHE_SIZE=0");
        connection.createStatement().execute("create table orders(id int, customer varchar, price double)");
        connection.createStatement().execute("create index on orders(id)");
        PreparedStatement insert = connection.prepareStatement("insert into orders values (?, ?, ?)");
        for (Order order : orders) {
            insert.setInt(1, order.id);
            insert.setString(2, order.customer);
            insert.setDouble(3, order.price);
            insert.execute();
        }
        PreparedStatement query = connection.prepareStatement(
                "select left(customer, 1) c, max(price) from orders where id > ? group by c order by 2");
        return () -> {
            query.setInt(1, RANDOM.nextInt(100_000));
            try (ResultSet rows = query.executeQuery()) {
                return rows.next();
            }
        };
    }

    static Object indexOrders(List<Order> orders) {
        Map<String, Integer> counts = new HashMap<>();
        Map<Integer, Order> byId = new TreeMap<>();
        PriorityQueue<Order> byPrice = new PriorityQueue<>(Comparator.comparingDouble(order -> order.price));
        for (Order order : orders) {
            counts.merge(order.customer, 1, Integer::sum);
            byId.put(order.id, order);
            byPrice.add(order);
        }
        return counts.size() + byId.size() + byPrice.poll().id;
    }

    static Object formatInvoices(List<Order> orders) {
        StringBuilder text = new StringBuilder();
        for (Order order : orders.subList(0, 200)) {
            BigDecimal net = BigDecimal.valueOf(order.id, 2).divide(new BigDecimal("1.19"), 2, RoundingMode.HALF_UP);
            text.append(LocalDate.ofEpochDay(order.id).plusMonths(1)).append(' ').append(net).append('\n');
        }
        return text.toString();
    }

    static long computeChecksum(int[] numbers) {
        long checksum = 0;
        for (int number : numbers) {
            checksum = checksum * 31 + number;
        }
        return checksum;
    }

    static int findMode(int[] numbers) {
        int[] counts = new int[256];
        for (int number : numbers) {
            counts[number]++;
        }
        int mode = 0;
        for (int index = 0; index < counts.length; index++) {
            mode = counts[index] > counts[mode] ? index : mode;
        }
        return mode;
    }

    static int countPrimes(int limit) {
        boolean[] isComposite = new boolean[limit];
        int count = 0;
        for (int number = 2; number < limit; number++) {
            if (!isComposite[number]) {
                count++;
                for (int multiple = 2 * number; multiple < limit; multiple += number) {
                    isComposite[multiple] = true;
                }
            }
        }
        return count;
    }

    public static void main(String[] arguments) throws Exception {
        Callable<Object> program = createProgram(arguments[0]);
        long warmupEnd = System.nanoTime() + Long.parseLong(arguments[1]) * 1_000_000_000;
        while (System.nanoTime() < warmupEnd) {
            sink = program.call();
        }
        System.out.println("ready");
        Thread listener = new Thread(() -> {
            new Scanner(System.in).tokens().count();
            Runtime.getRuntime().halt(0);
        });
        listener.start();
        while (true) {
            sink = program.call();
        }
    }
}
