/*
 * Decides whether a forked guest can skip freeing its objects with no visible effect. The
 * privileged template calls `freeze_template`. The check at exit runs in the unprivileged guest.
 *
 * Freeing an object can run native code or Python code. Native code is known to be harmless only if
 * every extension module is on a list, and no file is open. Python code is run only by finalizers
 * and callbacks, and the garbage collector lists the objects that have one.
 */
#include "python_guest.h"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/stat.h>

/* Beyond these limits, scanning the program's objects costs memory and saves little time. */
enum { MAX_NEW_BLOCKS = 50000, MAX_REFERENCES = 500000, MAX_DEPTH = 32 };

static const char *const stream_names[][2] = {
    {"stdin", "__stdin__"}, {"stdout", "__stdout__"}, {"stderr", "__stderr__"}};

/* State recorded in the template, before any fork. */
static PyObject *safe_names;    /* a set of extension modules and weakref callbacks */
static PyObject *unsafe_type;   /* the one unsafe type in a safe module, or None */
static PyObject *stream_layers; /* a list: each standard stream, its buffer and its file */
static PyObject *plain_classes; /* a list of classes that have no finalizer yet */
static PyObject *io_names;      /* a copy of the `_io` module's, which the program cannot change */
static PyObject *streams[COUNT(stream_names)];
static PyObject *main_globals; /* once the program runs, only its address is used */
static PyObject *block_counter;
static Py_ssize_t stream_attributes;
static long template_blocks;
static int (*is_tracked)(PyObject *object);

static long count_blocks(void)
{
    OWNED PyObject *blocks = PyObject_CallObject(block_counter, NULL);
    return blocks ? PyLong_AsLong(blocks) : LONG_MAX;
}

static bool has_finalizer(PyTypeObject *type)
{
    return PyType_GetSlot(type, Py_tp_finalize) || PyType_GetSlot(type, Py_tp_del);
}

/* Listing a package as safe covers all the extension modules in it. */
static bool is_safe_module(PyObject *module)
{
    if (!PyModule_GetDef(module))
        return true;
    const char *name = PyModule_GetName(module);
    OWNED PyObject *package = name ? PyUnicode_FromStringAndSize(name, strcspn(name, ".")) : NULL;
    return package && PySet_Contains(safe_names, package) == 1;
}

static bool has_safe_callback(PyObject *reference)
{
    OWNED PyObject *none = Py_BuildValue("");
    OWNED PyObject *callback = PyObject_GetAttrString(reference, "__callback__");
    if (callback == none)
        return true;
    /* Asking any other object for its name could run the program's code. */
    PyTypeObject *type = callback ? Py_TYPE(callback) : NULL;
    if (!type || PyType_GetFlags(type) & Py_TPFLAGS_HEAPTYPE)
        return false;
    OWNED PyObject *home = PyObject_GetAttrString(callback, "__module__");
    OWNED PyObject *own = home ? PyObject_GetAttrString(callback, "__qualname__") : NULL;
    OWNED PyObject *name = own ? PyTuple_Pack(2, home, own) : NULL;
    return name && PySet_Contains(safe_names, name) == 1;
}

static bool is_empty(PyObject *value)
{
    OWNED PyObject *owned = value;
    return owned && PyObject_Not(owned) == 1;
}

/* A subclass does not count, since its methods are the program's code. */
static bool has_io_type(PyObject *object, const char *name)
{
    return (PyObject *)Py_TYPE(object) == PyDict_GetItemString(io_names, name);
}

/* Whether this is a stream whose finalizer does nothing: a closed file, or text in memory. */
static bool is_idle_stream(PyObject *object)
{
    if (has_io_type(object, "StringIO")) /* an attribute could replace its `close` */
        return is_empty(PyObject_GetAttrString(object, "__dict__"));
    if (has_io_type(object, "FileIO") || has_io_type(object, "BytesIO")) {
        OWNED PyObject *closed = PyObject_GetAttrString(object, "closed");
        return closed && PyObject_IsTrue(closed) == 1;
    }
    bool is_buffer = has_io_type(object, "BufferedReader") ||
                     has_io_type(object, "BufferedWriter") || has_io_type(object, "BufferedRandom");
    if (!is_buffer && !has_io_type(object, "TextIOWrapper"))
        return false;
    /* Only the usual order of layers counts, so a ring of streams cannot make this endless. */
    OWNED PyObject *below = PyObject_GetAttrString(object, is_buffer ? "raw" : "buffer");
    if (!below || has_io_type(below, "TextIOWrapper") || has_io_type(below, "StringIO"))
        return false;
    return (!is_buffer || has_io_type(below, "FileIO")) && is_idle_stream(below);
}

static bool is_safe_object(PyObject *object)
{
    if (has_finalizer(Py_TYPE(object)))
        return is_idle_stream(object);
    if (PyWeakref_CheckProxy(object))
        return false;
    if (PyModule_Check(object))
        return is_safe_module(object);
    return !PyWeakref_CheckRef(object) || has_safe_callback(object);
}

/* Checking a class covers its instances that the collector does not list. It lists every stream, so
 * a class that only inherits a stream's finalizer is safe. */
static bool is_safe_class(PyTypeObject *type)
{
    PyTypeObject *stream = (PyTypeObject *)PyDict_GetItemString(io_names, "_IOBase");
    void *finalizer = PyType_GetSlot(type, Py_tp_finalize);
    bool is_stream = stream && PyType_IsSubtype(type, stream);
    return !PyType_GetSlot(type, Py_tp_del) &&
           (!finalizer || (is_stream && finalizer == PyType_GetSlot(stream, Py_tp_finalize)));
}

struct search {
    long references;
    int depth;
};

static int visit_references(PyObject *object, struct search *search);

/* The collector does not list the unsafe type's objects, nor containers of such objects alone. */
static int find_unsafe_type(PyObject *object, void *state)
{
    struct search *search = state;
    if ((PyObject *)Py_TYPE(object) == unsafe_type || ++search->references > MAX_REFERENCES)
        return 1;
    bool is_container = PyTuple_CheckExact(object) || PyDict_CheckExact(object);
    return is_container && !is_tracked(object) ? visit_references(object, search) : 0;
}

static int visit_references(PyObject *object, struct search *search)
{
    traverseproc traverse = (traverseproc)PyType_GetSlot(Py_TYPE(object), Py_tp_traverse);
    int found = ++search->depth > MAX_DEPTH || traverse(object, find_unsafe_type, search);
    search->depth--;
    return found;
}

/* Checks the objects created since the template was frozen. */
static bool new_objects_are_safe(PyObject *gc)
{
    if (count_blocks() - template_blocks > MAX_NEW_BLOCKS)
        return false;
    OWNED PyObject *objects = PyObject_CallMethod(gc, "get_objects", NULL);
    struct search search = {0, 0};
    bool all_are_listed = false; /* stays false if the program called gc.freeze too */
    for (Py_ssize_t n = objects ? PyList_Size(objects) : 0; n-- > 0;) {
        PyObject *object = PyList_GetItem(objects, n);
        all_are_listed |= object == main_globals;
        if (!is_safe_object(object) || (PyType_Check(object) && !is_safe_class((PyTypeObject *)object)))
            return false;
        if (PyType_Check(unsafe_type) && visit_references(object, &search))
            return false;
    }
    return all_are_listed;
}

static bool old_classes_are_unchanged(void)
{
    for (Py_ssize_t n = PyList_Size(plain_classes); n-- > 0;)
        if (has_finalizer((PyTypeObject *)PyList_GetItem(plain_classes, n)))
            return false;
    return true;
}

static bool collector_is_quiet(PyObject *gc)
{
    return is_empty(PyObject_GetAttrString(gc, "callbacks")) &&
           is_empty(PyObject_GetAttrString(gc, "garbage")) &&
           is_empty(PyObject_CallMethod(gc, "get_debug", NULL));
}

bool has_one_thread(void)
{
    struct stat tasks; /* a folder's link count is 2 plus its number of subfolders */
    return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 3;
}

static bool has_only_standard_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return false;
    bool found = false;
    for (struct dirent *entry; !found && (entry = readdir(folder));) {
        int fd = atoi(entry->d_name);
        found = fd > STDERR_FILENO && fd != dirfd(folder);
    }
    closedir(folder);
    return !found;
}

static Py_ssize_t count_stream_attributes(void)
{
    Py_ssize_t count = 0;
    for (Py_ssize_t n = PyList_Size(stream_layers); n-- > 0;) {
        OWNED PyObject *names = PyObject_GetAttrString(PyList_GetItem(stream_layers, n), "__dict__");
        if (!names)
            return -1;
        count += PyDict_Size(names);
    }
    return count;
}

/* Whether the standard streams are still the interpreter's own, with no method replaced. */
bool streams_are_untouched(void)
{
    if (!stream_layers)
        return false;
    for (size_t n = 0; n < COUNT(streams); n++)
        if (PySys_GetObject(stream_names[n][0]) != streams[n] ||
            PySys_GetObject(stream_names[n][1]) != streams[n])
            return false;
    return count_stream_attributes() == stream_attributes;
}

/* Whether teardown can be skipped. If a Python error is left set, treat the answer as false. */
bool teardown_is_invisible(PyObject *gc)
{
    return streams_are_untouched() && has_one_thread() && has_only_standard_descriptors() &&
           collector_is_quiet(gc) && old_classes_are_unchanged() && new_objects_are_safe(gc);
}

static bool is_stream_layer(PyObject *object)
{
    for (Py_ssize_t n = PyList_Size(stream_layers); n-- > 0;)
        if (PyList_GetItem(stream_layers, n) == object)
            return true;
    return false;
}

/* Checks the template's objects, and records in `plain_classes` the classes with no finalizer. */
static bool template_objects_are_safe(PyObject *gc)
{
    OWNED PyObject *objects = PyObject_CallMethod(gc, "get_objects", NULL);
    if (!objects || !(plain_classes = PyList_New(0)))
        return false;
    for (Py_ssize_t n = PyList_Size(objects); n-- > 0;) {
        PyObject *object = PyList_GetItem(objects, n);
        if (!is_safe_object(object) && !is_stream_layer(object))
            return false;
        if (PyType_Check(object) && !has_finalizer((PyTypeObject *)object) &&
            PyList_Append(plain_classes, object) < 0)
            return false;
    }
    return true;
}

/* Freezes the template's objects if they are safe. From then on, the collector lists and touches
 * only the program's objects. */
bool freeze_template(PyObject *gc, PyObject *names, PyObject *type, PyObject *layers)
{
    Py_IncRef(safe_names = names);
    Py_IncRef(unsafe_type = type);
    Py_IncRef(stream_layers = layers);
    Py_IncRef(block_counter = PySys_GetObject("getallocatedblocks"));
    main_globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    for (size_t n = 0; n < COUNT(streams); n++)
        streams[n] = PySys_GetObject(stream_names[n][0]);
    stream_attributes = count_stream_attributes();
    is_tracked = dlsym(RTLD_DEFAULT, "PyObject_GC_IsTracked");
    io_names = PyDict_Copy(PyModule_GetDict(PyImport_AddModule("_io")));
    if (!is_tracked || !io_names || stream_attributes < 0 || !template_objects_are_safe(gc))
        return false;

    OWNED PyObject *frozen = PyObject_CallMethod(gc, "freeze", NULL);
    /* The globals of __main__ belong to the program, so unfreeze them by tracking them again. */
    PyObject_GC_UnTrack(main_globals);
    PyObject_GC_Track(main_globals);
    template_blocks = count_blocks();
    return frozen != NULL;
}

/* Drops references to the template's objects, which would otherwise change a normal teardown. */
void forget_template(void)
{
    Py_DecRef(stream_layers);
    Py_DecRef(plain_classes);
    Py_DecRef(io_names);
    stream_layers = plain_classes = io_names = NULL;
}
