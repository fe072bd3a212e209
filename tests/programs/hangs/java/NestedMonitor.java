// A consumer waits on the inner monitor while it keeps the outer one, which the producer needs.
//
// verdict: stuck
// says: take
// says: put
// says: Object.wait
public class NestedMonitor {
    final Object filled = new Object();

    synchronized void take() {
        synchronized (filled) { try { filled.wait(); } catch (InterruptedException ignored) { } }
    }

    synchronized void put() { synchronized (filled) { filled.notify(); } }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        NestedMonitor box = new NestedMonitor();
        new Thread(box::take).start();
        rest(200);
        System.out.println("READY");
        box.put();
    }
}
