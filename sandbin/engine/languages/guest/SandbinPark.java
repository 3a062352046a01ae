import java.io.File;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.lang.instrument.Instrumentation;
import java.util.Map;
import java.util.Set;

/**
 * An agent that pauses the guest's JVM until the program has been written. park.sh starts it.
 *
 * When premain returns, Java's own launcher opens the jar and calls main, so stack traces and exit
 * codes are as usual. This class is on the boot class path: to find it there, the program's class
 * loader opens nothing, and the packages that are opened to it stay closed to the program.
 */
public class SandbinPark {
    private static final int GATE = 8, STDIN_FILE = 9;
    private static final int STDIN_IS_FILE = 2;

    public static void premain(String options, Instrumentation instrumentation) throws Exception {
        Set<Module> own = Set.of(SandbinPark.class.getModule());
        instrumentation.redefineModule(Object.class.getModule(), Set.of(), Map.of(),
                Map.of("java.io", own, "sun.nio.ch", own), Set.of(), Map.of());
        // Java has no public way to use a descriptor by its number.
        var dup2 = Class.forName("sun.nio.ch.InheritedChannel").getDeclaredMethod("dup2", int.class, int.class);
        dup2.setAccessible(true);
        FileDescriptor gate = descriptor(GATE);
        try (var in = new FileInputStream(gate); var stdinFile = new FileInputStream(descriptor(STDIN_FILE))) {
            if (!new File("main").delete()) throw new IllegalStateException("the stand-in is still there");
            new FileOutputStream(gate).write('.');
            int flags = in.read();
            if (flags < 0) Runtime.getRuntime().halt(1);
            if ((flags & STDIN_IS_FILE) != 0) dup2.invoke(null, STDIN_FILE, 0);
        }
    }

    private static FileDescriptor descriptor(int number) throws ReflectiveOperationException {
        var field = FileDescriptor.class.getDeclaredField("fd");
        field.setAccessible(true);
        var descriptor = new FileDescriptor();
        field.setInt(descriptor, number);
        return descriptor;
    }
}

/** The program that shows whether the agent works with this JDK. */
class Trial {
    public static void main(String[] arguments) throws Exception {
        System.in.transferTo(System.out);
        System.out.flush();
    }
}
