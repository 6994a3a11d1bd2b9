# Lets C++ threads enter Python, and blocks them once the interpreter is finalizing. A thread that
# requests the GIL during finalization is terminated, which aborts the process inside a C++
# destructor. So an exit handler rejects new callers and waits for the active ones.

cdef long active_callers = 0
cdef long is_finalizing = 0
cdef unsigned long finalizing_thread = 0


cdef inline bint enter_python(PyGILState_STATE* state) noexcept:
    atomic_add(&active_callers, 1)
    if atomic_read(&is_finalizing) and (
        PyThread_get_thread_ident() != finalizing_thread or PyGILState_GetThisThreadState() == NULL
    ):
        atomic_add(&active_callers, -1)
        return False
    state[0] = PyGILState_Ensure()
    return True


cdef inline void leave_python(PyGILState_STATE state) noexcept:
    PyGILState_Release(state)
    atomic_add(&active_callers, -1)


cdef int raise_interpreter_exit() noexcept:
    # A daemon thread ends silently on SystemExit.
    return tensmith_ffi_raise("SystemExit", "Python is exiting")


cdef void drop_reference(PyObject* reference) noexcept:
    """Thread-safe. Leaks the reference once finalization has begun."""
    cdef PyGILState_STATE state
    if enter_python(&state):
        Py_XDECREF(reference)
        leave_python(state)


def _block_other_threads():
    global finalizing_thread
    finalizing_thread = PyThread_get_thread_ident()
    atomic_add(&is_finalizing, 1)
    cdef int _millisecond
    with nogil:
        # The timeout keeps a hung callback from blocking the exit.
        for _millisecond in range(1000):
            if atomic_read(&active_callers) <= 0:
                break
            usleep(1000)


def _reset_active_callers():
    global active_callers
    active_callers = 0


atexit.register(_block_other_threads)
os.register_at_fork(after_in_child=_reset_active_callers)
