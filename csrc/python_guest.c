/*
 * Loaded into the guest's Python by its start-up hook. It uses the stable ABI
 * alone, so one build serves every CPython that an operator may name.
 */
#define Py_LIMITED_API 0x03080000
#include <Python.h>
#include <unistd.h>

#include "sandbin.h"

/* Past this, listing the program's objects would add to its memory, and saves little of its time. */
enum { MAX_NEW_BLOCKS = 50000 };

static long blocks_at_start;
static Py_ssize_t main_references_at_start;
static PyObject *witness; /* the first object after the freeze; gone from sight after another */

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

static PyObject *find_main(void)
{
    return PyDict_GetItemString(PyImport_GetModuleDict(), "__main__");
}

static PyObject *note_start(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    witness = PyList_New(0);
    main_references_at_start = Py_REFCNT(find_main());
    blocks_at_start = allocated_blocks();
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}

/* When the script ends, the interpreter lets go of __main__ and takes __file__ out of it, unless
 * it ends by SystemExit, whose code cannot be seen from here. Other exceptions set last_value. */
static bool ran_to_its_end(void)
{
    PyObject *main = find_main();
    PyObject *names = main ? PyModule_GetDict(main) : NULL;
    return names && Py_REFCNT(main) == main_references_at_start &&
           PyDict_GetItemString(names, "__cached__") == NULL &&
           PyDict_GetItemString(names, "__file__") == NULL &&
           PyDict_GetItemString(names, "__builtins__") && !PySys_GetObject("last_value");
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
    OWNED PyObject *objects = PyObject_CallMethod(gc, "get_objects", NULL);
    if (!objects)
        return true;
    bool all_in_sight = false;
    for (Py_ssize_t n = PyList_Size(objects); n-- > 0;) {
        PyObject *object = PyList_GetItem(objects, n);
        all_in_sight |= object == witness;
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
    /* Or the frozen __main__ would keep the program's objects from their finalizers. */
    return PyObject_CallMethod(gc, "unfreeze", NULL);
}

static PyMethodDef methods[] = {
    {"serve", serve, METH_NOARGS, "Serves as a template, and returns in each forked guest."},
    {"note_start", note_start, METH_NOARGS, "Marks all that follows as the program's."},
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
