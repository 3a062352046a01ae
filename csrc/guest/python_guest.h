/*
 * Declarations shared by the files of the Python template's module. They are built for the stable
 * ABI, so one build serves every CPython that an operator may name.
 */
#pragma once
#define Py_LIMITED_API 0x03080000
#include <Python.h>

#include "spawner.h"

static inline void release_object(PyObject **object)
{
    Py_DecRef(*object);
}
#define OWNED __attribute__((cleanup(release_object)))

/* python_outcome.c */
bool watch_outcome(void);
bool script_succeeded(void);

/* python_teardown.c */
bool freeze_template(PyObject *gc, PyObject *names, PyObject *type, PyObject *layers);
void forget_template(void);
bool has_one_thread(void);
bool streams_are_untouched(void);
bool teardown_is_invisible(PyObject *gc);
