# Exceptions across the FFI boundary. A Python exception is stored as the error's cause, so it is
# re-raised as the same object, with the C++ frames added to its traceback.

cdef struct PythonCause:
    TensmithObject header
    PyObject* exception


cdef void destroy_cause(TensmithObject* cause) noexcept:
    drop_reference((<PythonCause*>cause).exception)
    free(cause)


cdef inline void initialize_object(
    TensmithObject* header, int32_t kind, void (*destroy)(TensmithObject*) noexcept
) noexcept:
    header.references = 1
    header.type = kind
    header.flags = 0
    header.destroy = destroy


cdef void* allocate_memory(size_t size) except NULL:
    cdef void* block = malloc(size or 1)
    if block == NULL:
        raise MemoryError()
    return block


cdef inline TensmithText to_text(bytes data) noexcept:
    return TensmithText(<const char*>data, len(data))


cdef str decode_text(const char* data, size_t size):
    return PyUnicode_DecodeUTF8(data, size, "backslashreplace")


cdef str decode_c_string(const char* text):
    return "" if text == NULL else decode_text(text, strlen(text))


cdef object create_exception(const TensmithErrorObject* error):
    kind = decode_text(error.kind.data, error.kind.size)
    message = decode_text(error.message.data, error.message.size)
    exception_type = getattr(builtins, kind, None)
    if isinstance(exception_type, type) and issubclass(exception_type, BaseException):
        try:
            return exception_type(message)
        except TypeError:
            pass  # Some, such as UnicodeDecodeError, need more arguments.
    return RuntimeError(f"{kind}: {message}")


cdef object extend_traceback(object traceback, const TensmithErrorObject* error):
    cdef const TensmithFrame* location
    cdef size_t i
    for i in range(error.frame_count):
        location = &error.frames[i]
        name = decode_c_string(location.function).encode()
        code = PyCode_NewEmpty(location.file, name, location.line)
        frame = PyFrame_New(PyThreadState_Get(), <void*>code, {}, NULL)
        traceback = TracebackType(traceback, frame, 0, location.line)
    return traceback


cdef int raise_pending_error() except -1:
    """Raises the thread-local pending error."""
    cdef TensmithObject* pending = tensmith_ffi_take_error()
    cdef TensmithErrorObject* error = <TensmithErrorObject*>pending
    try:
        if error.cause == NULL or error.cause.destroy != destroy_cause:
            raise create_exception(error).with_traceback(extend_traceback(None, error))
        exception = <object>(<PythonCause*>error.cause).exception
        traceback = extend_traceback(exception.__traceback__, error)
    finally:
        tensmith_ffi_release(pending)
    # A `raise` would overwrite the exception's __context__.
    PyErr_Restore(
        add_reference(type(exception)),
        add_reference(exception),
        NULL if traceback is None else add_reference(traceback),
    )
    return -1


cdef int resume_exception() except -1:
    """Raises the exception that is set, after a noexcept cast hid the failure from Cython.

    Entering a `try` block takes nanoseconds, so hot paths enter one only after a failure.
    """
    return -1


cdef inline PyObject* add_reference(object value) noexcept:
    Py_INCREF(value)
    return <PyObject*>value


cdef inline int check_status(int status) except -1:
    return raise_pending_error() if status != 0 else 0


cdef inline TensmithObject* check_object(TensmithObject* result) except NULL:
    if result == NULL:
        raise_pending_error()
    return result


cdef int set_pending_error(object exception) noexcept:
    """Sets the thread-local pending error, and returns the failure status."""
    cdef bytes kind = b"RuntimeError"
    cdef bytes message = b"<the exception has no readable message>"
    try:
        kind = type(exception).__name__.encode()
        message = str(exception).encode(errors="backslashreplace")
    except Exception:
        pass
    cdef PythonCause* cause = <PythonCause*>malloc(sizeof(PythonCause))
    if cause != NULL:
        initialize_object(&cause.header, kTensmithForeign, destroy_cause)
        cause.exception = add_reference(exception)
    cdef TensmithObject* error = tensmith_ffi_error_create(
        to_text(kind), to_text(message), <TensmithObject*>cause)
    tensmith_ffi_raise_error(error)
    tensmith_ffi_release(error)
    tensmith_ffi_release(<TensmithObject*>cause)
    return -1


cdef int run_signal_handlers() noexcept:
    try:
        PyErr_CheckSignals()
    except BaseException as exception:
        return set_pending_error(exception)
    return 0


cdef long worker_interrupts = 0


cdef class WorkerInterrupt:
    """While this context lasts, long calls on all but the main thread raise KeyboardInterrupt."""

    def __enter__(self):
        atomic_add(&worker_interrupts, 1)

    def __exit__(self, *exception):
        atomic_add(&worker_interrupts, -1)


cdef int check_interrupt() noexcept:
    cdef PyGILState_STATE state
    # Python runs signal handlers only on its main thread, so native threads skip the check.
    if PyGILState_GetThisThreadState() == NULL:
        return 0
    # Other Python threads do not take the GIL, but detect interpreter shutdown here.
    if gettid() != getpid():
        if atomic_read(&worker_interrupts):
            return tensmith_ffi_raise("KeyboardInterrupt", "")
        return raise_interpreter_exit() if atomic_read(&is_finalizing) else 0
    if not enter_python(&state):
        return raise_interpreter_exit()
    cdef int status = run_signal_handlers()
    leave_python(state)
    return status


tensmith_ffi_set_interrupt_check(check_interrupt)
