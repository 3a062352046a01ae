/*
 * Loaded into the guest's Python by its start-up hook. It uses the stable ABI
 * alone, so one build serves every CPython that an operator may name.
 */
#define Py_LIMITED_API 0x03080000
#include <Python.h>
#include <unistd.h>

#include "sandbin.h"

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
    Py_RETURN_NONE;
}

static PyObject *leave(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    exit(0);
}

static PyMethodDef methods[] = {
    {"serve", serve, METH_NOARGS, "Serve as a template, and return in each forked guest."},
    {"leave", leave, METH_NOARGS, "Exit with 0 through C's exit, which flushes its streams."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "python_guest", NULL, 0, methods, NULL, NULL, NULL, NULL,
};

__attribute__((visibility("default"))) PyObject *PyInit_python_guest(void)
{
    return PyModuleDef_Init(&definition);
}
