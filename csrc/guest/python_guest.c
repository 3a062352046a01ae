/* The module that the guest's Python loads in its start-up hook, to serve as a template. */
#include "python_guest.h"

static PyObject *serve(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    if (compile_filters() < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    /* A fork has no other thread, and would wait for ever on what one of them held. */
    if (!has_one_thread()) {
        report_failure(REQUESTS_FD, SB_HAS_THREADS, "fork", NULL);
        _exit(1);
    }
    /* Once for all forks: the template runs no Python after this. */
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

/* The last atexit handler: threads are joined and the program's handlers have run. What is left
 * is to free every object, which takes longer than most programs. Only a script that was seen to
 * succeed may skip that. Every other status comes from the interpreter's own exit. */
static PyObject *exit_quickly(PyObject *module, PyObject *capsule)
{
    (void)module;
    if (script_succeeded() && is_ready_to_exit(PyCapsule_GetPointer(capsule, NULL)))
        exit(0);
    PyErr_Clear();
    return Py_BuildValue("");
}

/* Or frozen modules would keep what the program put in them from their finalizers. */
static void thaw(PyObject *capsule)
{
    OWNED PyObject *gc = PyCapsule_GetPointer(capsule, NULL);
    forget_template();
    Py_DecRef(PyObject_CallMethod(gc, "unfreeze", NULL));
    PyErr_Clear();
}

/* The handler's argument. atexit frees it after the handler, or when a program removes that. */
static PyObject *thaw_when_freed(PyObject *module, PyObject *gc)
{
    (void)module;
    Py_IncRef(gc);
    return PyCapsule_New(gc, NULL, thaw);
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
