// Each worker of a pool waits for a task that is queued in that pool.
//
// verdict: deadlock
// says: render
// says: own pool
import java.util.concurrent.*;

public class OwnPool {
    static final ExecutorService pool = Executors.newFixedThreadPool(2);

    static int render() throws Exception { rest(200); return pool.submit(() -> 1).get(); }

    static int compose() { rest(200); return CompletableFuture.supplyAsync(() -> 1, pool).join(); }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        Future<Integer> page = pool.submit(OwnPool::render);
        pool.submit(OwnPool::compose);
        System.out.println("READY");
        page.get();
    }
}
