# From packed values to Python objects.

cdef inline object unpack_value(const TensmithValue* value):
    """Borrows the value."""
    if value.type == kTensmithNone:
        return None
    if value.type == kTensmithInt:
        return value.integer
    if value.type == kTensmithFloat:
        return value.real
    return unpack_other(value)


cdef inline object consume_value(const TensmithValue* value):
    """Consumes the value."""
    if value.type < kTensmithFirstObject:
        return unpack_value(value)
    return consume_object(value.object)


cdef object consume_object(TensmithObject* pointer):
    try:
        return unpack_object(pointer)
    finally:
        release_holding_gil(pointer)


cdef object unpack_other(const TensmithValue* value):
    if value.type >= kTensmithFirstObject:
        return unpack_object(value.object)
    if value.type == kTensmithBool:
        return value.integer != 0
    if value.type == kTensmithStringView or value.type == kTensmithBytesView:
        return unpack_text(tensmith_ffi_text(value), value.type == kTensmithStringView)
    if value.type == kTensmithDType:
        return make_dtype(value.dtype)
    if value.type == kTensmithDevice:
        return make_device(value.device)
    if value.type == kTensmithPointer:
        import ctypes

        return ctypes.c_void_p(<uintptr_t>value.pointer)
    type_name = decode_c_string(tensmith_ffi_type_name(value))
    raise TypeError(f"Python cannot keep a value of type {type_name}")


cdef object unpack_text(TensmithText text, bint is_string):
    if is_string:
        return PyUnicode_DecodeUTF8(text.data, text.size, "surrogateescape")
    return PyBytes_FromStringAndSize(text.data, text.size)


cdef object unpack_object(TensmithObject* pointer):
    cdef int32_t kind = pointer.type
    if kind == kTensmithTensor:
        return bind_handle(Tensor.__new__(Tensor), pointer)
    if kind == kTensmithString or kind == kTensmithBytes:
        return unpack_text((<TensmithString*>pointer).text, kind == kTensmithString)
    if kind == kTensmithFunction:
        return unpack_function(pointer)
    if kind == kTensmithInstance:
        python_class = get_python_class((<TensmithInstance*>pointer).type)
        return bind_handle(Object.__new__(python_class), pointer)
    if kind == kTensmithArray or kind == kTensmithMap:
        Py_EnterRecursiveCall(" while unpacking a container")
        try:
            return unpack_array(pointer) if kind == kTensmithArray else unpack_map(pointer)
        finally:
            Py_LeaveRecursiveCall()
    if kind == kTensmithShape:
        return Shape(to_tuple((<TensmithShape*>pointer).sizes, (<TensmithShape*>pointer).rank))
    if kind == kTensmithModule:
        return unpack_module(pointer)
    if kind == kTensmithClass:
        return get_python_class(<TensmithClass*>pointer)
    raise TypeError(f"Python has no counterpart for an object of type index {kind}")


cdef object unpack_array(TensmithObject* pointer):
    cdef const TensmithArray* array = <TensmithArray*>pointer
    items = [unpack_value(&array.items[i]) for i in range(array.size)]
    return tuple(items) if pointer.flags & kTensmithTuple else items


cdef object as_key(object key):
    return tuple([as_key(item) for item in key]) if type(key) in (list, tuple) else key


cdef dict unpack_map(TensmithObject* pointer):
    cdef const TensmithMap* pairs = <TensmithMap*>pointer
    return {
        as_key(unpack_value(&pairs.items[2 * i])): unpack_value(&pairs.items[2 * i + 1])
        for i in range(pairs.size)
    }
