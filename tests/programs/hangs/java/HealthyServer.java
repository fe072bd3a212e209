// A server with no requests: an idle pool, a timer, and a main that waits to be shut down.
//
// verdict: idle
import java.net.*;
import java.util.concurrent.*;

public class HealthyServer {
    static Object accept(ServerSocket listener) throws Exception { while (true) listener.accept().close(); }

    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(3);
        ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        pool.submit(() -> accept(listener));
        pool.submit(() -> 1).get();
        Executors.newScheduledThreadPool(1).scheduleAtFixedRate(() -> { }, 0, 300, TimeUnit.MILLISECONDS);
        System.out.println("READY");
        new CountDownLatch(1).await();
    }
}
