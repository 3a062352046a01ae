import java.io.BufferedInputStream;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.jar.Attributes;
import java.util.jar.JarEntry;
import java.util.jar.JarOutputStream;
import java.util.jar.Manifest;
import javax.lang.model.element.Element;
import javax.lang.model.element.ElementKind;
import javax.lang.model.element.ExecutableElement;
import javax.lang.model.element.Modifier;
import javax.lang.model.element.TypeElement;
import javax.tools.ForwardingJavaFileObject;
import javax.tools.JavaFileObject;
import javax.tools.ToolProvider;
import com.sun.source.util.JavacTask;
import com.sun.source.util.TaskEvent;
import com.sun.source.util.TaskListener;

/**
 * Compiles sources, whatever their classes are named, into the executable jar "main".
 * Its arguments are the sources, "--", and javac's options. A parked one reads them from its gate.
 */
public class Build implements TaskListener {
    private static final int GATE = 3;
    private static final String REHEARSAL = String.join("\n",
            "import java.io.*;",
            "import java.util.*;",
            "public class Rehearsal {",
            "    static class Pair<T> { T first; int second; }",
            "    public static void main(String[] args) throws IOException {",
            "        List<Integer> numbers = new ArrayList<>();",
            "        long[] sums = new long[new Scanner(System.in).nextInt()];",
            "        for (int n = 0; n < sums.length; n++) if (n % 2 == 0) numbers.add(n);",
            "        numbers.sort((a, b) -> b - a);",
            "        for (int n : numbers) System.out.println(\"n: \" + Math.max(n, sums[n]));",
            "    }",
            "}");

    private final JavacTask task;
    private final List<JavaFileObject> sources;
    private boolean prefersMain;
    private String mainClass;
    private int mainRank = Integer.MAX_VALUE;

    private Build(JavacTask task, List<JavaFileObject> sources) {
        this.task = task;
        this.sources = sources;
    }

    @Override
    public void finished(TaskEvent event) {
        if (event.getKind() == TaskEvent.Kind.ANALYZE && event.getTypeElement() != null) {
            String name = event.getSourceFile().getName();
            boolean first = name.equals(sources.get(0).getName());
            lookForMain(event.getTypeElement(), first ? 0 : 100);
        }
    }

    /** The first source goes before the others, an outer class before an inner, public before not. */
    private void lookForMain(TypeElement type, int rank) {
        int own = rank + (type.getModifiers().contains(Modifier.PUBLIC) ? 0 : 1);
        if (prefersMain && type.getQualifiedName().contentEquals("Main")) own = -1;
        for (Element member : type.getEnclosedElements()) {
            if (member instanceof TypeElement) {
                lookForMain((TypeElement) member, rank + 2);
            } else if (member.getKind() == ElementKind.METHOD && member.getSimpleName().contentEquals("main")) {
                boolean usual = member.getModifiers().contains(Modifier.STATIC)
                        && ((ExecutableElement) member).getParameters().size() == 1;
                if (own + (usual ? 0 : 200) < mainRank) {
                    mainRank = own + (usual ? 0 : 200);
                    mainClass = task.getElements().getBinaryName(type).toString();
                }
            }
        }
    }

    private void writeJar(Path classes, Path output, List<String> libraries) throws IOException {
        var manifest = new Manifest();
        manifest.getMainAttributes().put(Attributes.Name.MANIFEST_VERSION, "1.0");
        manifest.getMainAttributes().put(Attributes.Name.MAIN_CLASS, mainClass);
        manifest.getMainAttributes().put(Attributes.Name.CLASS_PATH, String.join(" ", libraries));
        try (var jar = new JarOutputStream(Files.newOutputStream(output), manifest)) {
            for (Path file : (Iterable<Path>) Files.walk(classes).filter(Files::isRegularFile)::iterator) {
                jar.putNextEntry(new JarEntry(classes.relativize(file).toString()));
                Files.copy(file, jar);
            }
        }
    }

    /** Compiles, and returns the exit code. */
    private static int compile(List<String> words, Path classes, Path output) throws IOException {
        int split = words.indexOf("--");
        var compiler = ToolProvider.getSystemJavaCompiler();
        var files = compiler.getStandardFileManager(null, null, null);
        List<JavaFileObject> sources = new ArrayList<>();
        for (JavaFileObject source : files.getJavaFileObjectsFromStrings(words.subList(0, split))) {
            sources.add(new ForwardingJavaFileObject<>(source) {
                @Override
                public boolean isNameCompatible(String name, Kind kind) {
                    return !name.contains("-") || super.isNameCompatible(name, kind);
                }
            });
        }
        List<String> libraries = new ArrayList<>(List.of("."));
        Files.walk(Path.of("")).map(Path::toString).filter(name -> name.endsWith(".jar"))
                .sorted().forEach(libraries::add);
        List<String> options = new ArrayList<>(List.of(
                "-proc:none", "-d", Files.createDirectories(classes).toString(),
                "-cp", String.join(":", libraries)));
        options.addAll(words.subList(split + 1, words.size()));
        boolean prefersMain = options.remove("--prefer-class-Main");

        Build build;
        try {
            build = new Build((JavacTask) compiler.getTask(null, files, null, options, null, sources), sources);
        } catch (IllegalArgumentException wrongOption) {
            System.err.println(wrongOption.getMessage());
            return 2;
        }
        build.prefersMain = prefersMain;
        build.task.addTaskListener(build);
        if (!build.task.call()) return 1;
        if (build.mainClass == null) {
            System.err.println("error: no class has a main method");
            return 1;
        }
        build.writeJar(classes, output, libraries);
        return 0;
    }

    /** Compiles a throw-away class, so that javac's own classes are loaded before the run. */
    private static void rehearse() throws IOException {
        Path folder = Files.createDirectories(Path.of("/tmp/rehearsal"));
        Path source = Files.writeString(folder.resolve("Rehearsal.java"), REHEARSAL);
        if (compile(List.of(source.toString(), "--"), folder.resolve("classes"), folder.resolve("main")) != 0) {
            System.exit(1);
        }
        for (Path file : Files.walk(folder).sorted(Comparator.reverseOrder()).toArray(Path[]::new)) {
            Files.delete(file);
        }
    }

    /** Says that this compiler is ready, and returns the arguments once the sources are written. */
    private static List<String> awaitArguments() throws IOException, ReflectiveOperationException {
        // Java has no public way to use a descriptor by its number.
        var gate = new FileDescriptor();
        var number = FileDescriptor.class.getDeclaredField("fd");
        number.setAccessible(true);
        number.setInt(gate, GATE);
        try (var in = new BufferedInputStream(new FileInputStream(gate))) {
            new FileOutputStream(gate).write('.');
            if (in.read() < 0) System.exit(1);
            return List.of(new String(in.readAllBytes(), StandardCharsets.UTF_8).split("\0"));
        }
    }

    public static void main(String[] arguments) throws IOException, ReflectiveOperationException {
        List<String> words = List.of(arguments);
        if (Boolean.getBoolean("sandbin.parked")) {
            rehearse();
            words = awaitArguments();
        }
        System.exit(compile(words, Path.of("/tmp/classes"), Path.of("main")));
    }
}
