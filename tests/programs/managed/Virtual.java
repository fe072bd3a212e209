// A virtual thread waits where no carrier shows it.
public class Virtual {
    public static void main(String[] arguments) throws Exception {
        Thread.startVirtualThread(java.util.concurrent.locks.LockSupport::park);
        System.out.println("READY");
        System.in.read();
    }
}
