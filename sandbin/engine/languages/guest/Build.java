import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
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
 * Its arguments are the sources, "--", and javac's options.
 */
public class Build implements TaskListener {
    private static final Path CLASSES = Path.of("/tmp/classes");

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

    private void writeJar(List<String> libraries) throws IOException {
        var manifest = new Manifest();
        manifest.getMainAttributes().put(Attributes.Name.MANIFEST_VERSION, "1.0");
        manifest.getMainAttributes().put(Attributes.Name.MAIN_CLASS, mainClass);
        manifest.getMainAttributes().put(Attributes.Name.CLASS_PATH, String.join(" ", libraries));
        try (var jar = new JarOutputStream(Files.newOutputStream(Path.of("main")), manifest)) {
            for (Path file : (Iterable<Path>) Files.walk(CLASSES).filter(Files::isRegularFile)::iterator) {
                jar.putNextEntry(new JarEntry(CLASSES.relativize(file).toString()));
                Files.copy(file, jar);
            }
        }
    }

    public static void main(String[] arguments) throws IOException {
        List<String> words = List.of(arguments);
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
                "-proc:none", "-d", Files.createDirectories(CLASSES).toString(),
                "-cp", String.join(":", libraries)));
        options.addAll(words.subList(split + 1, words.size()));
        boolean prefersMain = options.remove("--prefer-class-Main");

        Build build;
        try {
            build = new Build((JavacTask) compiler.getTask(null, files, null, options, null, sources), sources);
        } catch (IllegalArgumentException wrongOption) {
            System.err.println(wrongOption.getMessage());
            System.exit(2);
            return;
        }
        build.prefersMain = prefersMain;
        build.task.addTaskListener(build);
        if (!build.task.call()) System.exit(1);
        if (build.mainClass == null) {
            System.err.println("error: no class has a main method");
            System.exit(1);
        }
        build.writeJar(libraries);
    }
}
