# From Python objects to packed values. A packed object is a new reference; a view borrows from the
# Python object, which must outlive it.

cdef inline int set_object(TensmithValue* value, TensmithObject* pointer) noexcept:
    value.type = pointer.type
    value.extra = 0
    value.object = pointer
    return 0


cdef inline int set_integer(TensmithValue* value, int32_t kind, int64_t integer) noexcept:
    value.type = kind
    value.extra = 0
    value.integer = integer
    return 0


cdef inline void release_values(const TensmithValue* values, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if values[i].type >= kTensmithFirstObject:
            release_holding_gil(values[i].object)


cdef inline bint pack_scalar(PyObject* source, TensmithValue* value) noexcept:
    """Packs the common scalars, which cannot fail and need no release. Returns False otherwise."""
    value.extra = 0
    if PyLong_CheckExact(source):
        value.type = kTensmithInt
        return read_small_int(source, &value.integer)
    if PyFloat_CheckExact(source):
        value.type = kTensmithFloat
        value.real = PyFloat_AS_DOUBLE(source)
    elif PyUnicode_CheckExact(source):
        if not PyUnicode_IS_COMPACT_ASCII(source) or PyUnicode_GET_LENGTH(source) > UINT32_MAX:
            return False
        value.type = kTensmithStringView
        value.extra = PyUnicode_GET_LENGTH(source)
        value.text = PyUnicode_DATA(source)
    elif source == Py_None:
        set_integer(value, kTensmithNone, 0)
    elif source == Py_True or source == Py_False:
        set_integer(value, kTensmithBool, source == Py_True)
    else:
        return False
    return True


cdef inline int pack_value(object source, TensmithValue* value) except -1:
    if Py_TYPE(source) == &PyArray_Type or Py_TYPE(source) == recent_type:
        return set_object(value, import_tensor(source))
    if pack_scalar(<PyObject*>source, value):
        return 0
    if PyFunction_Check(source):
        return set_object(value, create_callback(source))
    return pack_other(source, value)


cdef int pack_owned(object source, TensmithValue* value) except -1:
    cdef TensmithValue packed
    pack_value(source, &packed)
    if packed.type == kTensmithStringView or packed.type == kTensmithBytesView:
        return check_status(tensmith_ffi_own(&packed, value))
    # Copies by field: one 16-byte load would stall on store forwarding.
    return set_integer(value, packed.type, packed.integer)


cdef int pack_other(object source, TensmithValue* value) except -1:
    if isinstance(source, Handle):
        return set_object(value, tensmith_ffi_retain(get_shareable_object(source)))
    if isinstance(source, int):
        return set_integer(value, kTensmithInt, as_int64(source))
    if isinstance(source, str):
        return pack_string(source, value)
    if isinstance(source, bytes):
        return pack_text(kTensmithBytes, <const char*>source, bytes.__len__(source), value)
    if isinstance(source, (list, tuple)):
        return pack_sequence(source, value)
    cdef TensmithObject* tensor = import_other_tensor(source)
    if tensor != NULL:
        return set_object(value, tensor)
    if isinstance(source, Mapping):
        return pack_items(tuple([part for pair in source.items() for part in pair]), True, value)
    if callable(source) and not is_dtype_object(source):
        return set_object(value, create_callback(source))
    ctypes = sys.modules.get("ctypes")
    if ctypes is not None and isinstance(source, ctypes.c_void_p):
        return set_integer(value, kTensmithPointer, <uintptr_t>(source.value or 0))
    return pack_owned(convert_to_builtin(source), value)


cdef object convert_to_builtin(object source):
    if isinstance(source, numpy.bool_):
        return bool(source)
    if isinstance(source, (float, numpy.floating)):
        return float(source)
    if hasattr(type(source), "__index__"):
        return int(source.__index__())
    if isinstance(source, (bytearray, memoryview)):
        return bytes(source)
    if isinstance(source, os.PathLike):
        return os.fsdecode(source)
    if is_dtype_object(source):
        return DType(source)
    if get_torch_name(source, "device") is not None:
        return Device(source)
    raise TypeError(f"a value of type {type(source).__name__} cannot be passed to C++")


cdef int64_t as_int64(object number) except? -1:
    cdef int overflow = 0
    cdef int64_t converted = PyLong_AsLongLongAndOverflow(number, &overflow)
    if overflow:
        raise OverflowError("the int does not fit int64")
    return converted


cdef int pack_text(int32_t kind, const char* data, Py_ssize_t size, TensmithValue* value) except -1:
    if size > UINT32_MAX:
        return set_object(value, check_object(tensmith_ffi_string_create(kind, data, size)))
    value.type = kTensmithStringView if kind == kTensmithString else kTensmithBytesView
    value.extra = size
    value.text = data
    return 0


cdef int pack_string(object source, TensmithValue* value) except -1:
    if type(source) is DType:
        set_integer(value, kTensmithDType, 0)
        value.dtype = to_dl_dtype(source)
        return 0
    if type(source) is Device:
        set_integer(value, kTensmithDevice, 0)
        value.device = DLDevice(source.device_type, source.device_id)
        return 0
    cdef Py_ssize_t size = 0
    cdef const char* data
    cdef bytes raw
    try:
        data = PyUnicode_AsUTF8AndSize(source, &size)
    except UnicodeEncodeError:
        # A file's name may hold bytes that are not UTF-8.
        raw = str.encode(source, errors="surrogateescape")
        return set_object(
            value, check_object(tensmith_ffi_string_create(kTensmithString, raw, len(raw))))
    return pack_text(kTensmithString, data, size, value)


cdef int pack_sequence(object source, TensmithValue* value) except -1:
    # A copy, because packing an item can run code that changes the list.
    cdef tuple items = tuple(source)
    if isinstance(source, Shape):
        return pack_shape(items, value)
    pack_items(items, False, value)
    if isinstance(source, tuple):
        value.object.flags |= kTensmithTuple
    return 0


cdef int pack_shape(tuple items, TensmithValue* value) except -1:
    cdef int64_t* sizes = <int64_t*>allocate_memory(len(items) * sizeof(int64_t))
    try:
        for axis in range(len(items)):
            sizes[axis] = as_int64(items[axis])
        return set_object(value, check_object(tensmith_ffi_shape_create(sizes, len(items))))
    finally:
        free(sizes)


cdef int pack_items(tuple items, bint as_map, TensmithValue* value) except -1:
    cdef Py_ssize_t packed = 0
    cdef TensmithValue* values = NULL
    Py_EnterRecursiveCall(" while packing a container")
    try:
        values = <TensmithValue*>allocate_memory(len(items) * sizeof(TensmithValue))
        for item in items:
            pack_value(item, &values[packed])
            packed += 1
        if as_map:
            return set_object(value, check_object(tensmith_ffi_map_create(values, packed // 2)))
        return set_object(value, check_object(tensmith_ffi_array_create(values, packed)))
    finally:
        release_values(values, packed)
        free(values)
        Py_LeaveRecursiveCall()
