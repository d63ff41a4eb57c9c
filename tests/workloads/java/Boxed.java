/** An inlined loop in a method that also boxes, which C2 inlines after all other calls. */
public final class Boxed {
    static volatile Object result;

    private Boxed() {}

    static long checksum(int[] values) {
        long sum = 0;
        for (int value : values) {
            sum = sum * 31 + value;
        }
        return sum;
    }

    static void runChecksum(int[] values) {
        result = checksum(values);
    }

    public static void main(String[] arguments) {
        int[] shortArray = new int[64];
        int[] longArray = new int[1_600_000];
        shortArray[0] = longArray[0] = 1;
        Harness.repeatFor(1000, () -> runChecksum(shortArray));
        Harness.ready("checksum");
        while (true) {
            runChecksum(longArray);
            Harness.lap(0);
        }
    }
}
