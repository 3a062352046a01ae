/*
 * Detects whether a forked guest's script succeeded, without changing how the interpreter runs it.
 * The privileged template installs the audit hook. The rest matters only in the unprivileged guest.
 *
 * An audit hook (PEP 578) tells when the script has been compiled and is about to run. From then
 * on, each frame that the interpreter itself starts in the main thread goes through a frame
 * evaluation function (PEP 523), which sees it return or raise. The script's frame is one of those.
 * The function is removed while such a frame runs, so it does not slow the program's calls.
 *
 * Both interfaces are in CPython's manual but not in its stable ABI, so dlsym looks them up.
 */
#include "python_guest.h"

#include <dlfcn.h>
#include <pthread.h>

typedef PyObject *(*evaluator)(PyThreadState *thread, void *frame, int throwing);
typedef int (*audit_hook)(const char *event, PyObject *arguments, void *unused);

static void (*set_evaluator)(void *interpreter, evaluator function);
static evaluator (*get_evaluator)(void *interpreter);
static evaluator usual_evaluator;
static void *main_interpreter;
static pthread_t main_thread;

static enum { WAITING, OPENED, RUNNING, SUCCEEDED } script = WAITING;
static _Atomic bool needs_full_teardown;

/* Audit events after which the program's code could run during teardown, or its exit status could
 * change. */
static const char *const doubtful_events[] = {
    "ctypes.",        "cpython.run_stdin", "cpython.PyInterpreterState_New",
    "sys.addaudithook", "sys.excepthook",  "sys.monitoring.",
    "sys.setprofile", "sys.settrace",
};

/* Whether the exception being raised is SystemExit, with None or 0 for its code. */
static bool is_clean_exit(void)
{
    PyObject *type, *value, *traceback;
    if (PyErr_Occurred() != PyExc_SystemExit)
        return false;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    bool clean = false;
    /* The interpreter flushes the streams before it reads the exit code, so that flush must not run
     * any of the program's code. */
    if ((PyObject *)Py_TYPE(value) == PyExc_SystemExit && streams_are_untouched()) {
        OWNED PyObject *none = Py_BuildValue("");
        OWNED PyObject *code = PyObject_GetAttrString(value, "code");
        bool is_number = code && (PyLong_CheckExact(code) || PyBool_Check(code));
        clean = code == none || (is_number && PyObject_Not(code) == 1);
    }
    PyErr_Restore(type, value, traceback);
    return clean;
}

static PyObject *evaluate_and_watch(PyThreadState *thread, void *frame, int throwing)
{
    if (!pthread_equal(pthread_self(), main_thread))
        return usual_evaluator(thread, frame, throwing);
    set_evaluator(main_interpreter, usual_evaluator);
    script = RUNNING;
    PyObject *result = usual_evaluator(thread, frame, throwing);
    script = SUCCEEDED;
    if ((!result && !is_clean_exit()) || get_evaluator(main_interpreter) != usual_evaluator)
        needs_full_teardown = true;
    if (!needs_full_teardown)
        set_evaluator(main_interpreter, evaluate_and_watch);
    return result;
}

/* Watches code that `exec` runs. Before 3.14, a KeyboardInterrupt that escapes `exec` sets the exit
 * status, even if the caller catches it. */
static PyObject *evaluate_inner_code(PyThreadState *thread, void *frame, int throwing)
{
    set_evaluator(main_interpreter, usual_evaluator);
    PyObject *result = usual_evaluator(thread, frame, throwing);
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        needs_full_teardown = true;
    return result;
}

static int on_audit_event(const char *event, PyObject *arguments, void *unused)
{
    (void)arguments, (void)unused;
    if (script == WAITING && strcmp(event, "cpython.run_file") == 0) {
        script = OPENED;
    } else if (script == OPENED && strcmp(event, "exec") == 0 && !PyEval_GetFrame()) {
        script = RUNNING;
        set_evaluator(main_interpreter, evaluate_and_watch);
    } else if (script >= RUNNING && !needs_full_teardown && strcmp(event, "exec") == 0) {
        if (get_evaluator(main_interpreter) == usual_evaluator)
            set_evaluator(main_interpreter, evaluate_inner_code);
        else
            needs_full_teardown = true;
    } else if (*event == 'c' || *event == 's') {
        for (size_t n = 0; n < COUNT(doubtful_events); n++)
            if (strncmp(event, doubtful_events[n], strlen(doubtful_events[n])) == 0)
                needs_full_teardown = true;
    }
    return 0;
}

/* Installs the audit hook in the template. Returns false if this interpreter cannot be watched. */
bool watch_outcome(void)
{
    int (*add_audit_hook)(audit_hook, void *) = dlsym(RTLD_DEFAULT, "PySys_AddAuditHook");
    void *(*get_interpreter)(void) = dlsym(RTLD_DEFAULT, "PyInterpreterState_Get");
    get_evaluator = dlsym(RTLD_DEFAULT, "_PyInterpreterState_GetEvalFrameFunc");
    set_evaluator = dlsym(RTLD_DEFAULT, "_PyInterpreterState_SetEvalFrameFunc");
    if (!add_audit_hook || !get_interpreter || !get_evaluator || !set_evaluator)
        return false;
    main_interpreter = get_interpreter();
    main_thread = pthread_self();
    usual_evaluator = get_evaluator(main_interpreter);
    return add_audit_hook(on_audit_event, NULL) == 0;
}

/* Whether every frame that the interpreter started, including the script's, succeeded. */
bool script_succeeded(void)
{
    return script == SUCCEEDED && !needs_full_teardown && pthread_equal(pthread_self(), main_thread);
}
