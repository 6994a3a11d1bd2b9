# Python callables as packed functions, which any thread may call.

cdef void destroy_callback(TensmithObject* callback) noexcept:
    drop_reference(<PyObject*>(<TensmithFunction*>callback).info.context)
    free(callback)


cdef TensmithObject* create_callback(object target) except NULL:
    cdef TensmithFunction* callback = <TensmithFunction*>allocate_memory(sizeof(TensmithFunction))
    initialize_object(&callback.header, kTensmithFunction, destroy_callback)
    callback.info.call = call_python
    callback.info.context = add_reference(target)
    callback.info.signature = "(...) -> Any"
    callback.info.doc = ""
    callback.info.origin = TensmithFrame(NULL, "<callback>", 0)
    return &callback.header


cdef Function as_function(object target):
    if isinstance(target, Function):
        return target
    if not callable(target):
        raise TypeError(f"expected a callable, got {type(target).__name__}")
    cdef Function function = Function.__new__(Function)
    function.pointer = create_callback(target)
    return function


cdef object unpack_function(TensmithObject* function):
    if function.destroy == destroy_callback:
        return <object>(<TensmithFunction*>function).info.context
    return bind_handle(Function.__new__(Function), function)


cdef int call_python(
    void* target, const TensmithValue* values, int32_t count, TensmithValue* result
) noexcept:
    cdef PyGILState_STATE state
    if not enter_python(&state):
        return raise_interpreter_exit()
    cdef int status = run_callback(<PyObject*>target, values, count, result)
    leave_python(state)
    return status


cdef int run_callback(
    PyObject* target, const TensmithValue* values, int32_t count, TensmithValue* result
) noexcept:
    cdef int32_t i
    try:
        for i in range(count):
            if values[i].type == kTensmithTensorView:
                return call_with_borrows(<object>target, values, count, result)
        return pack_owned(call_unpacking(<object>target, values, count, None), result)
    except BaseException as exception:
        return set_pending_error(exception)


cdef inline object call_unpacking(
    object target, const TensmithValue* values, int32_t count, list borrows
):
    arguments = PyTuple_New(count)
    cdef int32_t i
    for i in range(count):
        if values[i].type == kTensmithTensorView:
            argument = borrow_tensor(&values[i], borrows)
        else:
            argument = unpack_value(&values[i])
        Py_INCREF(argument)
        PyTuple_SET_ITEM(arguments, i, argument)
    return PyObject_Vectorcall(target, PySequence_Fast_ITEMS(arguments), count, NULL)


cdef int call_with_borrows(
    object target, const TensmithValue* values, int32_t count, TensmithValue* result
) except -1:
    cdef list borrows = []
    cdef TensmithValue packed
    set_integer(&packed, kTensmithNone, 0)
    try:
        try:
            pack_owned(call_unpacking(target, values, count, borrows), &packed)
        finally:
            has_escaped = end_borrows(borrows)
        if has_escaped:
            raise BufferError(
                "the callback kept a tensor that it borrowed from C++ as a DLTensor*; "
                "keep a copy, or have C++ pass a Tensor"
            )
    except BaseException:
        release_values(&packed, 1)
        raise
    result[0] = packed
    return 0
