// A task fails before it counts the latch down.
//
// verdict: stuck
// says: awaitAll
// says: CountDownLatch
import java.util.concurrent.*;

public class LatchShort {
    static void awaitAll(CountDownLatch done) throws Exception { done.await(); }

    public static void main(String[] arguments) throws Exception {
        CountDownLatch done = new CountDownLatch(2);
        ExecutorService pool = Executors.newFixedThreadPool(2);
        pool.submit(done::countDown);
        pool.submit(() -> { Integer.parseInt("x"); done.countDown(); });
        System.out.println("READY");
        awaitAll(done);
    }
}
