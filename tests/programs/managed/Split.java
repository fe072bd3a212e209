// Three parts of work in `large` for each in `small`, with garbage on the side.
public class Split {
    static volatile Object garbage;

    static long mix(long value, int depth) {
        if (depth > 0) return mix(value * 31, depth - 1) ^ depth;
        for (int n = 0; n < 500; n++) value = value * 6364136223846793005L + (value >>> 29);
        garbage = new long[8];
        return value;
    }

    static long large(long value) {
        for (int n = 0; n < 3000; n++) value = mix(value, 6);
        return value;
    }

    static long small(long value) {
        for (int n = 0; n < 1000; n++) value = mix(value, 6);
        return value;
    }

    public static void main(String[] arguments) {
        for (long value = 1, round = 0; ; round++) {
            value = small(large(value));
            if (round == 20) System.out.println("READY");
        }
    }
}
