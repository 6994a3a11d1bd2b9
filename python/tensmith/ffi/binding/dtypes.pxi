# Dtypes, devices and shapes. The first two are strings, so they compare with their names.

cdef str get_torch_name(object value, str type_name):
    """The name of a torch.dtype or torch.device; None for anything else. Imports nothing."""
    if type(value).__name__ == type_name and type(value).__module__ == "torch":
        return str(value).removeprefix("torch.")
    return None


cdef bint is_dtype_object(object value) except -1:
    return (
        isinstance(value, numpy.dtype)
        or (isinstance(value, type) and issubclass(value, numpy.generic))
        or get_torch_name(value, "dtype") is not None
    )


class DType(str):
    """An element type, from its name or from NumPy's or PyTorch's dtype."""

    def __new__(cls, dtype):
        cdef DLDataType parsed
        if not isinstance(dtype, str):
            if not is_dtype_object(dtype):
                raise TypeError(f"expected a dtype or its name, got {type(dtype).__name__}")
            dtype = get_torch_name(dtype, "dtype") or numpy.dtype(dtype).name
        cdef bytes name = dtype.encode()
        check_status(tensmith_ffi_dtype_parse(name, len(name), &parsed))
        return make_dtype(parsed)

    def __repr__(self):
        return f"DType({str(self)!r})"


class Device(str):
    """A device, from a name such as "cuda:0" or from a torch.device."""

    def __new__(cls, device):
        cdef DLDevice parsed
        text = device if isinstance(device, str) else get_torch_name(device, "device")
        if text is None:
            raise TypeError(f"expected a device or its name, got {type(device).__name__}")
        cdef bytes name = text.encode()
        check_status(tensmith_ffi_device_parse(name, len(name), &parsed))
        return make_device(parsed)

    def __repr__(self):
        return f"Device({str(self)!r})"


class Shape(tuple):
    """A tuple of sizes, which C++ receives as a Shape."""

    __slots__ = ()


cdef object make_dtype(DLDataType dtype):
    cdef TensmithName name
    tensmith_ffi_dtype_name(dtype, &name)
    result = str.__new__(DType, decode_c_string(name.text))
    result.code, result.bits, result.lanes = dtype.code, dtype.bits, dtype.lanes
    return result


cdef object make_device(DLDevice device):
    cdef TensmithName name
    tensmith_ffi_device_name(device, &name)
    result = str.__new__(Device, decode_c_string(name.text))
    result.device_type, result.device_id = device.device_type, device.device_id
    return result


cdef DLDataType to_dl_dtype(object dtype) except *:
    return DLDataType(dtype.code, dtype.bits, dtype.lanes)


# ---- NumPy's dtypes

# By NumPy's type number. No bits means that DLPack has no such type.
cdef DLDataType[<int>NPY_NTYPES_LEGACY] builtin_dtypes
# By DLPack's type code and the size in bytes. These are NumPy's built-in, immortal dtypes.
cdef PyObject* builtin_descriptors[<int>kDLBool + 1][17]
# The types of the ml_dtypes package (bfloat16, the 8-bit floats) that have been seen.
cdef dict extension_dtypes = {}


cdef int initialize_builtin_dtypes() except -1:
    codes = {"b": kDLBool, "i": kDLInt, "u": kDLUInt, "f": kDLFloat, "c": kDLComplex}
    cdef DLDataType dtype
    # "l" follows "q", since of two equal types NumPy itself prefers long.
    for letter in "?bBhHiIqQlLefdFD":
        descriptor = numpy.dtype(letter)
        dtype = DLDataType(codes[descriptor.kind], 8 * descriptor.itemsize, 1)
        builtin_dtypes[<int>descriptor.num] = dtype
        builtin_descriptors[dtype.code][dtype.bits // 8] = add_reference(descriptor)
    return 0


initialize_builtin_dtypes()


cdef DLDataType get_extension_dtype(object descriptor) except *:
    dtype = extension_dtypes.get(descriptor)
    if dtype is None:
        try:
            dtype = DType(descriptor.name)
        except ValueError:
            pass
        # Excludes long double, and sub-byte types that are stored in a full byte.
        if dtype is None or descriptor.isbuiltin != 2 or dtype.bits != 8 * descriptor.itemsize:
            raise BufferError(f"DLPack has no type for NumPy's {descriptor}")
        extension_dtypes[descriptor] = dtype
    return to_dl_dtype(dtype)


cdef inline object to_numpy_dtype(DLDataType dtype):
    if dtype.lanes == 1 and dtype.code <= kDLBool and dtype.bits % 8 == 0 and dtype.bits <= 128:
        if builtin_descriptors[dtype.code][dtype.bits // 8] != NULL:
            return <object>builtin_descriptors[dtype.code][dtype.bits // 8]
    return get_extension_numpy_dtype(make_dtype(dtype))


cdef object get_extension_numpy_dtype(object dtype):
    try:
        import ml_dtypes
    except ImportError:
        raise BufferError(f"NumPy has no {dtype} without the ml_dtypes package") from None
    if dtype.bits % 8 != 0 or not hasattr(ml_dtypes, dtype):
        raise BufferError(f"NumPy has no packed {dtype}")
    return numpy.dtype(getattr(ml_dtypes, dtype))
