// Two static initialisers need each other. jstack shows both threads as runnable.
//
// verdict: deadlock
// says: Left
// says: Right
// says: initialiser
public class ClassCycle {
    static class Left { static int value; static { rest(200); value = Right.value; } }

    static class Right { static int value; static { rest(200); value = Left.value; } }

    static void rest(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException ignored) { }
    }

    public static void main(String[] arguments) throws Exception {
        new Thread(() -> System.out.println(Left.value)).start();
        System.out.println("READY");
        System.out.println(Right.value);
    }
}
