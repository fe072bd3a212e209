// A thread has died with the lock.
//
// verdict: stuck
// says: save
// says: finally
import java.util.concurrent.locks.*;

public class OwnerEnded {
    static void save(Lock file) { file.lock(); }

    public static void main(String[] arguments) throws Exception {
        Lock file = new ReentrantLock();
        Thread first = new Thread(() -> save(file));
        first.start();
        first.join();
        System.out.println("READY");
        save(file);
    }
}
