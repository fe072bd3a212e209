// One thread has a ReentrantLock and wants a monitor; the other has them the other way round.
//
// verdict: deadlock
// says: append
// says: monitor LockAndMonitor.class
// says: ReentrantLock LockAndMonitor.journal
import java.util.concurrent.locks.ReentrantLock;

public class LockAndMonitor {
    static final ReentrantLock journal = new ReentrantLock();

    static synchronized void append() { rest(200); journal.lock(); }

    static void rotate() { journal.lock(); rest(200); append(); }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        new Thread(LockAndMonitor::append, "a thread with a long name").start();
        System.out.println("READY");
        rotate();
    }
}
