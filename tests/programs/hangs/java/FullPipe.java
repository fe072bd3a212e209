// A child is waited for before its output is read.
//
// verdict: deadlock stuck
// says: Process.waitFor
// says: write
public class FullPipe {
    static void export() throws Exception { new ProcessBuilder("head", "-c", "1000000", "/dev/zero").start().waitFor(); }

    public static void main(String[] arguments) throws Exception {
        System.out.println("READY");
        export();
    }
}
