// Threads that sleep under compiled and inlined frames, one of which has lost its code since. Its argument adds idle ones.
import java.util.concurrent.locks.LockSupport;

public class Compiled {
    static class Plain { int weight() { return 1; } }

    static class Heavy extends Plain { int weight() { return 2; } }

    static int inner(long nanos) {
        LockSupport.parkNanos(nanos);
        return 1;
    }

    static int middle(long nanos) { return inner(nanos) + 1; }

    static int outer(long nanos) { return middle(nanos) + 1; }

    static int trusting(Plain plain, long nanos) { return outer(nanos) + plain.weight(); }

    public static void main(String[] arguments) throws Exception {
        for (int n = 0; n < 200_000; n++) trusting(new Plain(), n % 1000 == 0 ? 1 : 0);
        for (int n = 0; n < 200_000; n++) outer(n % 1000 == 0 ? 1 : 0);
        new Thread(() -> outer(Long.MAX_VALUE), "naïve 名前").start();
        new Thread(() -> trusting(new Plain(), Long.MAX_VALUE), "deoptimised").start();
        for (int n = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 0; n > 0; n--) {
            new Thread(null, () -> outer(Long.MAX_VALUE), "idle-" + n, 256 << 10).start();
        }
        Thread.sleep(300);
        Class.forName("Compiled$Heavy").getDeclaredConstructor().newInstance();
        System.out.println("READY");
        System.in.read();
    }
}
