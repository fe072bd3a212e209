// Threads take turns at a monitor and at a lock, and hold each over a short sleep.
//
// verdict: progressing
import java.util.concurrent.locks.*;

public class HealthyContended {
    static final Lock lock = new ReentrantLock();

    static synchronized void inMonitor() { rest(1); }

    static void work() {
        while (true) {
            inMonitor();
            lock.lock();
            try { rest(1); } finally { lock.unlock(); }
        }
    }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        for (int n = 0; n < 6; n++) new Thread(HealthyContended::work).start();
        System.out.println("READY");
    }
}
