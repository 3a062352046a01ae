/*
 * Loaded into the guest's Python by its start-up hook. It uses the stable ABI
 * alone, so one build serves every CPython that an operator may name.
 */
#define Py_LIMITED_API 0x03080000
#include <Python.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbin.h"

/* Past this, listing the program's objects would add to its memory, and saves little of its time. */
enum { MAX_NEW_BLOCKS = 50000, MAX_SCRIPT_BYTES = 65536 };

static long blocks_at_start;
static char script[PATH_MAX];

static void release(PyObject **object)
{
    Py_DecRef(*object);
}
#define OWNED __attribute__((cleanup(release)))

static PyObject *serve(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    if (compile_filter() < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    /* Once for all forks: the template runs no Python after this. */
    PyOS_BeforeFork();
    if (!serve_requests(-1))
        _exit(0);
    PyOS_AfterFork_Child();
    return Py_BuildValue("");
}

static long allocated_blocks(void)
{
    PyObject *count = PySys_GetObject("getallocatedblocks");
    OWNED PyObject *blocks = count ? PyObject_CallObject(count, NULL) : NULL;
    return blocks ? PyLong_AsLong(blocks) : LONG_MAX;
}

static PyObject *main_names(void)
{
    PyObject *main = PyDict_GetItemString(PyImport_GetModuleDict(), "__main__");
    return main ? PyModule_GetDict(main) : NULL;
}

/* Called just after gc.freeze. */
static PyObject *note_start(PyObject *module, PyObject *arguments)
{
    const char *path;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "s", &path))
        return NULL;
    snprintf(script, sizeof script, "%s", path);
    /* The program's globals are its own, so they thaw. If they are missed later, it froze more. */
    PyObject_GC_UnTrack(main_names());
    PyObject_GC_Track(main_names());
    blocks_at_start = allocated_blocks();
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}

static bool script_may_mention(const char *word)
{
    struct stat status;
    SCOPED int file = open(script, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0 || status.st_size > MAX_SCRIPT_BYTES)
        return true;
    char text[status.st_size + 1];
    ssize_t size = read(file, text, sizeof text);
    return size != status.st_size || memmem(text, size, word, strlen(word));
}

/* When the script ends, the interpreter takes __file__ and __cached__ out of its globals, unless
 * it ends by SystemExit, whose code cannot be seen from here. Other exceptions set last_value. A
 * program that took the two out by itself named them, or swept the other names away too. */
static bool ran_to_its_end(void)
{
    static const char *const kept[] = {"__loader__", "__spec__", "__package__", "__builtins__"};
    PyObject *names = main_names();
    for (size_t n = 0; n < COUNT(kept); n++)
        if (!names || !PyDict_GetItemString(names, kept[n]))
            return false;
    return !PyDict_GetItemString(names, "__file__") && !PyDict_GetItemString(names, "__cached__") &&
           !PySys_GetObject("last_value") && !script_may_mention("__cached__");
}

static bool has_finalizer(PyObject *type)
{
    return PyType_GetSlot((PyTypeObject *)type, Py_tp_finalize) || PyErr_Occurred();
}

/* Weak containers and abstract classes use callbacks only to tidy themselves. */
static bool has_telling_callback(PyObject *reference)
{
    OWNED PyObject *none = Py_BuildValue("");
    OWNED PyObject *callback = PyObject_GetAttrString(reference, "__callback__");
    if (callback == none)
        return false;
    OWNED PyObject *home = callback ? PyObject_GetAttrString(callback, "__module__") : NULL;
    if (!home || home == none)
        return !home;
    return !PyUnicode_Check(home) || (PyUnicode_CompareWithASCIIString(home, "_weakrefset") &&
                                      PyUnicode_CompareWithASCIIString(home, "weakref"));
}

/* Whether freeing the program's objects could run any of its code, or flush any of its files. */
static bool teardown_could_show(PyObject *gc)
{
    if (allocated_blocks() - blocks_at_start > MAX_NEW_BLOCKS)
        return true;
    OWNED PyObject *callbacks = PyObject_GetAttrString(gc, "callbacks");
    OWNED PyObject *objects = callbacks ? PyObject_CallMethod(gc, "get_objects", NULL) : NULL;
    if (!objects || PyObject_Size(callbacks) != 0)
        return true;
    PyObject *names = main_names();
    bool all_in_sight = false;
    for (Py_ssize_t n = PyList_Size(objects); n-- > 0;) {
        PyObject *object = PyList_GetItem(objects, n);
        all_in_sight |= object == names;
        /* A class stands for those of its instances that the collector does not track. */
        if (has_finalizer((PyObject *)Py_TYPE(object)) || (PyType_Check(object) && has_finalizer(object)))
            return true;
        if (PyWeakref_CheckProxy(object) || (PyWeakref_CheckRef(object) && has_telling_callback(object)))
            return true;
    }
    return !all_in_sight;
}

static bool flush(const char *name, const char *original_name)
{
    PyObject *stream = PySys_GetObject(name);
    if (!stream || stream != PySys_GetObject(original_name))
        return false;
    OWNED PyObject *flushed = PyObject_CallMethod(stream, "flush", NULL);
    return flushed != NULL;
}

/* The last atexit handler: threads are joined and the program's handlers have run. What is left
 * is to free every object, which takes longer than most programs. It is skipped only if no one
 * could tell; in any doubt, the interpreter ends as it always does. */
static PyObject *leave_quickly(PyObject *module, PyObject *gc)
{
    (void)module;
    if (ran_to_its_end() && !teardown_could_show(gc) && !PyErr_Occurred() &&
        flush("stdout", "__stdout__") && flush("stderr", "__stderr__"))
        exit(0);
    PyErr_Clear();
    /* Or frozen modules would keep what the program put in them from their finalizers. */
    return PyObject_CallMethod(gc, "unfreeze", NULL);
}

static PyObject *rehearse(PyObject *module, PyObject *gc)
{
    (void)module;
    /* As the interpreter does with a script; and the allocator's and stdio's pages with it. */
    char *folder = realpath(".", NULL);
    FILE *file = fopen("/dev/null", "rb");
    if (file) {
        ungetc(getc(file), file);
        fclose(file);
    }
    free(folder);
    ran_to_its_end();
    teardown_could_show(gc);
    flush("stdout", "__stdout__");
    flush("stderr", "__stderr__");
    PyErr_Clear();
    return Py_BuildValue("");
}

static PyMethodDef methods[] = {
    {"serve", serve, METH_NOARGS, "Serves as a template, and returns in each forked guest."},
    {"note_start", note_start, METH_VARARGS, "Marks all that follows as the program's."},
    {"rehearse", rehearse, METH_O, "Touches the pages that starting and leaving will."},
    {"leave_quickly", leave_quickly, METH_O, "Exits now, if teardown would not show."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "python_guest", NULL, 0, methods, NULL, NULL, NULL, NULL,
};

__attribute__((visibility("default"))) PyObject *PyInit_python_guest(void)
{
    return PyModuleDef_Init(&definition);
}
