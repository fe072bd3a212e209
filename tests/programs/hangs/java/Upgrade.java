// A reader asks for the write lock, and so keeps later readers out.
//
// verdict: deadlock
// says: refresh
// says: itself
// says: release it first
import java.util.concurrent.locks.*;

public class Upgrade {
    static final ReadWriteLock table = new ReentrantReadWriteLock();

    static void refresh() { table.readLock().lock(); table.writeLock().lock(); }

    static void lookUp() { rest(200); table.readLock().lock(); }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        new Thread(Upgrade::refresh).start();
        System.out.println("READY");
        lookUp();
    }
}
