// Two threads are deadlocked while a third keeps the collector moving their monitors.
//
// verdict: deadlock
// says: both
public class DeadlockWhileBusy {
    static volatile byte[] garbage;

    static void both(Object first, Object second) {
        synchronized (first) { rest(200); synchronized (second) { rest(1); } }
    }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        Object a = new Object(), b = new Object();
        new Thread(() -> both(a, b)).start();
        new Thread(() -> both(b, a)).start();
        System.out.println("READY");
        while (true) { garbage = new byte[1 << 20]; rest(2); }
    }
}
