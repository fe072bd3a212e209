// A compiled loop has no safepoint in it, and a collection waits for one. jstack hangs on this.
//
// flags: -XX:+UseSerialGC -XX:-TieredCompilation -Xbatch
//
// verdict: stuck
// says: safepoint
// says: crunch
public class Safepoint {
    static long crunch(int rounds) {
        long sum = 1;
        for (int i = 0; i < rounds; i++) for (int j = 0; j < rounds; j++) sum = sum * 31 + (i ^ j);
        return sum;
    }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        for (int warm = 0; warm < 50_000; warm++) crunch(20);
        new Thread(() -> System.out.println(crunch(Integer.MAX_VALUE - 1))).start();
        rest(300);
        System.out.println("READY");
        System.gc();
    }
}
