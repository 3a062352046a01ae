/*
 * The extension module that turns a Python interpreter into a template, which forks guests.
 * sitecustomize.py loads it. `serve` and `prepare_quick_exit` run in the template, which is
 * privileged. The rehearsal and the exit handler run in forked guests, which are not.
 */
#include "python_guest.h"

static PyObject *serve(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    if (compile_filters() < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    /* fork copies only the calling thread, so a lock held by another would never be released. */
    if (!has_one_thread()) {
        report_failure(REQUESTS_FD, SB_HAS_THREADS, "fork", NULL);
        _exit(1);
    }
    /* One call covers every fork, because the template runs no Python after this. */
    PyOS_BeforeFork();
    if (!serve_requests(-1))
        _exit(0);
    PyOS_AfterFork_Child();
    return Py_BuildValue("");
}

static PyObject *prepare_quick_exit(PyObject *module, PyObject *arguments)
{
    PyObject *gc, *safe_names, *unsafe_type, *stream_layers;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OOOO", &gc, &safe_names, &unsafe_type, &stream_layers))
        return NULL;
    if (!freeze_template(gc, safe_names, unsafe_type, stream_layers) || !watch_outcome())
        forget_template();
    PyErr_Clear();
    return Py_BuildValue("");
}

static bool flush(const char *name)
{
    OWNED PyObject *flushed = PyObject_CallMethod(PySys_GetObject(name), "flush", NULL);
    return flushed != NULL;
}

static bool is_ready_to_exit(PyObject *gc)
{
    return teardown_is_invisible(gc) && !PyErr_Occurred() && flush("stdout") && flush("stderr");
}

/* Exits without freeing every object, which takes longer than most programs do. This is the last
 * atexit handler, so threads are joined and the program's handlers have run. It applies only if the
 * script was seen to succeed. Any other status comes from the interpreter's normal exit. */
static PyObject *exit_quickly(PyObject *module, PyObject *capsule)
{
    (void)module;
    if (script_succeeded() && is_ready_to_exit(PyCapsule_GetPointer(capsule, NULL)))
        exit(0);
    PyErr_Clear();
    return Py_BuildValue("");
}

/* Unfreezes the template's objects. Otherwise objects that the program stored in frozen modules
 * would never be finalized. */
static void thaw(PyObject *capsule)
{
    OWNED PyObject *gc = PyCapsule_GetPointer(capsule, NULL);
    forget_template();
    Py_DecRef(PyObject_CallMethod(gc, "unfreeze", NULL));
    PyErr_Clear();
}

/* Wraps `gc` in a capsule that calls `thaw` when freed. The capsule is the exit handler's argument,
 * so atexit frees it after the handler runs, or when a program removes the handler. */
static PyObject *thaw_when_freed(PyObject *module, PyObject *gc)
{
    (void)module;
    Py_IncRef(gc);
    return PyCapsule_New(gc, NULL, thaw);
}

static PyObject *rehearse(PyObject *module, PyObject *gc)
{
    (void)module;
    /* Make the calls that open a script, to fault in their pages and those of malloc and stdio. */
    char *folder = realpath(".", NULL);
    FILE *file = fopen("/dev/null", "rb");
    if (file) {
        ungetc(getc(file), file);
        fclose(file);
    }
    free(folder);
    is_ready_to_exit(gc);
    PyErr_Clear();
    return Py_BuildValue("");
}

static PyMethodDef methods[] = {
    {"serve", serve, METH_NOARGS, "Serves as a template, and returns in each forked guest."},
    {"prepare_quick_exit", prepare_quick_exit, METH_VARARGS, "Allows one, if this template can."},
    {"rehearse", rehearse, METH_O, "Touches the pages that starting and exiting will."},
    {"exit_quickly", exit_quickly, METH_O, "Exits now, if that changes nothing."},
    {"thaw_when_freed", thaw_when_freed, METH_O, "Wraps the collector for exit_quickly."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "python_guest", NULL, 0, methods, NULL, NULL, NULL, NULL,
};

__attribute__((visibility("default"))) PyObject *PyInit_python_guest(void)
{
    return PyModuleDef_Init(&definition);
}
