cdef class ArrayFunction:
    """Calls a function of tensors by position or by keyword, and returns NumPy arrays.

    One output is returned as an array, and several as a tuple. Outputs on a GPU remain Tensors.
    Subclasses also use vectorcall. The last `optional_count` parameters may be omitted or None. If
    a call raises TypeError or ValueError, `fallback(error, arguments, keywords)` handles it.
    """

    cdef Vectorcall vectorcall
    cdef Function function
    cdef tuple names
    cdef dict indices
    cdef Py_ssize_t required_count
    cdef public object fallback

    def __cinit__(self):
        self.vectorcall = <Vectorcall>call_unless_overridden
        # Before Python 3.12, a subclass does not inherit this.
        if inherits_call(self, <PyTypeObject*>ArrayFunction):
            enable_vectorcall(self, &self.vectorcall)

    def __init__(self, function, parameter_names, optional_count=0):
        names = tuple(parameter_names)
        indices = {name: index for index, name in enumerate(names)}
        if len(indices) != len(names):
            raise ValueError(f"the parameters' names must differ: {list(names)}")
        self.function = as_function(function)
        self.names = names
        self.indices = indices
        self.required_count = len(names) - optional_count

    def __call__(self, /, *arguments, **keywords):
        return call_from_tuple(<Vectorcall>call_on_arrays, self, arguments, keywords)

    def _as_tensor(self, index, value):
        """Converts an argument that is not a tensor, or that DLPack cannot describe."""
        array = numpy.asarray(value)
        return numpy.array(array, dtype=array.dtype.newbyteorder("="), order="C")


cdef object call_unless_overridden(
    ArrayFunction self, PyObject** arguments, size_t nargsf, PyObject* names
):
    if inherits_call(self, <PyTypeObject*>ArrayFunction):
        return call_on_arrays(self, arguments, nargsf, names)
    # The class has since overridden __call__.
    disable_vectorcall(self)
    return PyObject_Vectorcall(self, arguments, nargsf, names)


cdef object call_on_arrays(
    ArrayFunction self, PyObject** arguments, size_t nargsf, PyObject* names
):
    if self.fallback is None:
        return call_function_on_arrays(self, arguments, nargsf, names)
    try:
        return call_function_on_arrays(self, arguments, nargsf, names)
    except (TypeError, ValueError) as error:
        return call_fallback(self, error, arguments, PyVectorcall_NARGS(nargsf), names)


cdef object call_fallback(
    ArrayFunction self, error, PyObject** arguments, Py_ssize_t count, PyObject* names
):
    cdef tuple keyword_names = () if names == NULL else <tuple>names
    cdef list values = []
    cdef Py_ssize_t i
    for i in range(count + len(keyword_names)):
        values.append(<object>arguments[i])
    return self.fallback(error, tuple(values[:count]), dict(zip(keyword_names, values[count:])))


cdef inline object call_function_on_arrays(
    ArrayFunction self, PyObject** arguments, size_t nargsf, PyObject* names
):
    cdef Function function = self.function
    if function is None:
        raise TypeError(f"this {type(self).__name__} was never initialized")
    cdef Py_ssize_t count = PyVectorcall_NARGS(nargsf)
    cdef list ordered = None
    if has_keywords(names) or not self.required_count <= count <= len(self.names):
        ordered = order_arguments(self, arguments, count, () if names == NULL else <tuple>names)
        arguments, count = PySequence_Fast_ITEMS(ordered), len(ordered)
    cdef TensmithValue result
    call_packing(get_object(function), <Packer>pack_tensor, self, arguments, count, &result)

    cdef Tensor tensor
    if result.type == kTensmithTensor:
        tensor = Tensor.__new__(Tensor)
        tensor.pointer = result.object
        return to_result(tensor)
    outputs = consume_value(&result)
    if result.type != kTensmithArray:
        return outputs
    return tuple([to_result(item) if isinstance(item, Tensor) else item for item in outputs])


cdef inline object to_result(Tensor tensor):
    return as_numpy(tensor) if get_dl_tensor(tensor).device.device_type == kDLCPU else tensor


cdef int raise_argument_error(ArrayFunction self, str problem) except -1:
    raise TypeError(f"{type(self).__name__}({', '.join(map(str, self.names))}) {problem}")


cdef list order_arguments(ArrayFunction self, PyObject** arguments, Py_ssize_t count, tuple names):
    cdef Py_ssize_t expected = len(self.names)
    cdef Py_ssize_t i, index
    if count > expected:
        raise_argument_error(self, f"takes {expected} argument{'s' * (expected != 1)}, got {count}")
    # The list is also the sentinel for a missing argument.
    cdef list missing = []
    cdef list ordered = [missing] * expected
    for i in range(count):
        ordered[i] = <object>arguments[i]
    for i in range(len(names)):
        index = self.indices.get(names[i], -1)
        if index < 0:
            raise_argument_error(self, f"got an unknown argument {names[i]!r}")
        if ordered[index] is not missing:
            raise_argument_error(self, f"got more than one value for {names[i]!r}")
        ordered[index] = <object>arguments[count + i]
    if count + len(names) < expected:
        for i in range(self.required_count, expected):
            if ordered[i] is missing:
                ordered[i] = None
        missing += [repr(self.names[i]) for i in range(expected) if ordered[i] is missing]
        if missing:
            raise_argument_error(self, f"is missing {', '.join(missing)}")
    return ordered


cdef int pack_tensor(
    ArrayFunction self, Py_ssize_t index, object source, TensmithValue* value
) except -1:
    if source is None and index >= self.required_count:
        return pack_value(source, value)
    cdef TensmithObject* tensor = (<TensmithObject* (*)(object) noexcept>import_tensor)(source)
    return set_object(value, tensor if tensor != NULL else convert_tensor(self, index, source))


cdef TensmithObject* convert_tensor(
    ArrayFunction self, Py_ssize_t index, object source
) except NULL:
    if PyErr_Occurred() != NULL:
        try:
            resume_exception()
        except BufferError:
            pass
    cdef TensmithObject* tensor = NULL
    converted = self._as_tensor(index, source)
    reason = f"it became a {type(converted).__name__}"
    try:
        tensor = import_tensor(converted)
    except BufferError as error:
        reason = str(error)
    if tensor == NULL:
        raise_argument_error(self, f"cannot use {self.names[index]!r} as a tensor: {reason}")
    return tensor
