# Calls from Python into packed functions, and the registry.

cdef enum:
    STACK_ARGUMENTS = 16

ctypedef object (*Vectorcall)(object, PyObject**, size_t, PyObject*)
ctypedef int (*Packer)(object, Py_ssize_t, object, TensmithValue*) except -1


@cython.final
cdef class Function(Handle):
    cdef Vectorcall vectorcall

    def __cinit__(self):
        self.vectorcall = <Vectorcall>call_function
        enable_vectorcall(self, &self.vectorcall)

    def __call__(self, *arguments, **keywords):
        return call_from_tuple(<Vectorcall>call_function, self, arguments, keywords)

    @property
    def __name__(self):
        return decode_c_string(get_function_info(self).origin.function)

    @property
    def __doc__(self):
        return decode_c_string(get_function_info(self).doc)

    @property
    def signature(self):
        """The parameters and the result in Python's notation, as in "(int, int) -> int"."""
        return decode_c_string(get_function_info(self).signature)

    @property
    def brief(self):
        """Whether a call keeps the GIL."""
        return get_object(self).flags & kTensmithBrief != 0

    def __repr__(self):
        return f"<Function {self.__name__}{self.signature}>"


cdef inline const TensmithFunctionInfo* get_function_info(Function function) except NULL:
    return &(<TensmithFunction*>get_object(function)).info


cdef object call_from_tuple(Vectorcall call, object callee, tuple arguments, dict keywords):
    cdef tuple names = tuple(keywords)
    cdef tuple values = (*arguments, *keywords.values())
    return call(callee, PySequence_Fast_ITEMS(values), len(arguments), <PyObject*>names)


cdef inline bint has_keywords(PyObject* names) noexcept:
    return names != NULL and PyTuple_GET_SIZE(<object>names) != 0


cdef inline int invoke_function(
    const TensmithObject* function,
    const TensmithValue* values,
    Py_ssize_t count,
    TensmithValue* result,
) noexcept:
    set_integer(result, kTensmithNone, 0)
    if function.flags & kTensmithBrief:
        return tensmith_ffi_call(function, values, count, result)
    cdef PyThreadState* thread = PyEval_SaveThread()
    cdef int status = tensmith_ffi_call(function, values, count, result)
    PyEval_RestoreThread(thread)
    return status


cdef object call_function(Function self, PyObject** arguments, size_t nargsf, PyObject* names):
    cdef TensmithValue[STACK_ARGUMENTS] values
    cdef TensmithValue result
    cdef Py_ssize_t count = PyVectorcall_NARGS(nargsf)
    cdef Py_ssize_t scalar_count = 0
    if count <= STACK_ARGUMENTS and names == NULL and self.pointer != NULL:
        while scalar_count < count and pack_scalar(arguments[scalar_count], &values[scalar_count]):
            scalar_count += 1
        if scalar_count == count:
            check_status(invoke_function(self.pointer, values, count, &result))
            return consume_value(&result)
    elif has_keywords(names):
        raise TypeError(f"{self.__name__}{self.signature} takes no keyword arguments")
    return call_with_objects(self, arguments, count)


cdef object call_with_objects(Function function, PyObject** arguments, Py_ssize_t count):
    cdef TensmithValue result
    call_packing(get_object(function), pack_argument, function, arguments, count, &result)
    return consume_value(&result)


cdef inline int pack_argument(
    object function, Py_ssize_t index, object source, TensmithValue* value
) except -1:
    if (<int (*)(object, TensmithValue*) noexcept>pack_value)(source, value) == 0:
        return 0
    return annotate_argument_error(function, index)


cdef int annotate_argument_error(object function, Py_ssize_t index) except -1:
    try:
        return resume_exception()
    except (TypeError, OverflowError, BufferError) as error:
        if type(error) in (TypeError, OverflowError, BufferError):
            location = f"{function.__name__}{function.signature}: argument {index + 1}"
            error.args = (f"{location}: {error}",)
        raise


cdef inline int call_packing(
    const TensmithObject* function,
    Packer packer,
    object callee,
    PyObject** arguments,
    Py_ssize_t count,
    TensmithValue* result,
) except -1:
    cdef TensmithValue[STACK_ARGUMENTS] on_stack
    cdef TensmithValue* values = on_stack
    cdef Py_ssize_t packed = 0
    cdef Py_ssize_t gpu_index = -1
    if count > STACK_ARGUMENTS:
        values = <TensmithValue*>allocate_memory(count * sizeof(TensmithValue))
    try:
        while packed < count:
            packer(callee, packed, <object>arguments[packed], &values[packed])
            if gpu_index < 0 and is_gpu_tensor(&values[packed]):
                gpu_index = packed
            packed += 1
        if gpu_index >= 0:
            return run_on_stream(function, values, count, result, gpu_index)
        return check_status(invoke_function(function, values, count, result))
    finally:
        release_values(values, packed)
        if values != on_stack:
            free(values)


cdef inline bint is_gpu_tensor(const TensmithValue* value) noexcept:
    return (
        value.type == kTensmithTensor
        and (<TensmithTensorObject*>value.object).tensor.device.device_type != kDLCPU
    )


cdef int run_on_stream(
    const TensmithObject* function,
    const TensmithValue* values,
    Py_ssize_t count,
    TensmithValue* result,
    Py_ssize_t gpu_index,
) except -1:
    """Uses the current stream of the tensor's framework for this call."""
    cdef OwnedTensor* owned = <OwnedTensor*>values[gpu_index].object
    cdef DLDevice device = owned.tensor.device
    cdef void* previous = tensmith_ffi_stream(device)
    cdef void* stream = previous
    cdef ExchangeApi* api
    if owned.header.destroy == destroy_owned_tensor:
        api = get_exchange_api(<object>owned.owner)
        api.current_stream(device.device_type, device.device_id, &stream)
    elif previous == NULL:
        stream = tensmith_ffi_tensor_stream(&owned.header)
    cdef Py_ssize_t i
    for i in range(gpu_index, count):
        if is_gpu_tensor(&values[i]) and tensmith_ffi_tensor_stream(values[i].object) != stream:
            tensmith_ffi_tensor_mark_shared(values[i].object)
    check_status(tensmith_ffi_set_stream(device, stream))
    cdef int status = invoke_function(function, values, count, result)
    tensmith_ffi_set_stream(device, previous)
    return check_status(status)


# ---- The registry

cdef bytes encode_registry_key(object name):
    if not isinstance(name, str):
        raise TypeError(f"a function's name must be a str, not {type(name).__name__}")
    return name.encode()


def register_function(name, function, bint replace):
    cdef bytes key = encode_registry_key(name)
    cdef TensmithText text = to_text(key)
    cdef Function wrapped = as_function(function)
    cdef TensmithObject* pointer = get_object(wrapped)
    cdef int status
    with nogil:  # The replaced function's destructor may join a thread.
        status = tensmith_ffi_register(text, pointer, replace)
    check_status(status)


def unregister(name):
    """Removes a function from the registry. Raises ValueError if there is none of that name."""
    cdef bytes key = encode_registry_key(name)
    cdef TensmithText text = to_text(key)
    cdef int status
    with nogil:
        status = tensmith_ffi_unregister(text)
    check_status(status)


def get_function(name):
    """A function that Python or C++ registered. Raises ValueError if there is none of that name."""
    cdef bytes key = encode_registry_key(name)
    return consume_object(check_object(tensmith_ffi_get_function(to_text(key))))


def registered_names():
    """The names in the registry, sorted."""
    return consume_object(check_object(tensmith_ffi_registered_names()))
