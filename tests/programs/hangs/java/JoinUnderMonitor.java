// A thread is joined by one that holds the monitor which it needs.
//
// verdict: deadlock
// says: close
// says: flush
// says: Thread.join
public class JoinUnderMonitor {
    synchronized void flush() { }

    synchronized void close() throws Exception {
        Thread writer = new Thread(this::flush);
        writer.start();
        writer.join();
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("READY");
        new JoinUnderMonitor().close();
    }
}
