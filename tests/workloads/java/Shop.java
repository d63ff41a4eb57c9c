import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;

/** A little of everything: megamorphic calls, lambdas, allocation, stubs and system calls. */
public final class Shop {
    interface Priced {
        int price();
    }

    abstract static class Item implements Priced {
        abstract int weight();
    }

    static final class Book extends Item {
        @Override public int price() { return 12; }
        @Override int weight() { return 400; }
    }

    static final class Lamp extends Item {
        @Override public int price() { return 40; }
        @Override int weight() { return 1500; }
    }

    static final class Mug extends Item {
        @Override public int price() { return 7; }
        @Override int weight() { return 300; }
    }

    private Shop() {}

    static long total(Priced[] cart) {
        long sum = 0;
        for (Priced item : cart) {
            sum += item.price(); // interface call
        }
        return sum;
    }

    static long weigh(Item[] cart) {
        long sum = 0;
        for (Item item : cart) {
            sum += item.weight(); // virtual call
        }
        return sum;
    }

    static String receipt(List<Item> items) {
        return items.stream()
                .filter(item -> item.price() > 10)
                .map(item -> item.getClass().getName() + ": " + item.price())
                .collect(Collectors.joining("\n"));
    }

    static void print(OutputStream printer, byte[] receipt) throws IOException {
        for (int copy = 0; copy < 300; copy++) {
            printer.write(receipt, 0, 80);
            Harness.sink += receipt.clone().length;
        }
    }

    public static void main(String[] arguments) throws IOException {
        Random random = new Random(1);
        List<Item> items = new ArrayList<>();
        while (items.size() < 30_000) {
            items.add(new Item[] {new Book(), new Lamp(), new Mug()}[random.nextInt(3)]);
        }
        Item[] cart = items.toArray(new Item[0]);
        try (OutputStream printer = new FileOutputStream("/dev/null")) {
            for (long order = 0; ; order++) {
                if (order == Long.getLong("warmup", 500)) {
                    Harness.ready();
                }
                Harness.sink += total(cart) + weigh(cart);
                print(printer, receipt(items.subList(0, 3000)).getBytes("UTF-8"));
            }
        }
    }
}
