# Tensors from NumPy, from DLPack's C exchange API (PyTorch) and from __dlpack__, without a copy.

cdef enum:
    POOLED_RANK = 8
    POOL_SIZE = 32

# Tensor flags private to the binding, above those of TensmithFlag.
cdef enum:
    BORROWED = 1 << 16  # See borrowed.pxi.
    FROM_LEGACY_DLPACK = 1 << 17


# A tensor owned by a Python object. Most live for one call, so they are pooled.
cdef struct OwnedTensor:
    TensmithObject header
    DLTensor tensor
    PyObject* owner
    # The shape and then the strides follow.


cdef OwnedTensor* pool[POOL_SIZE]  # The GIL guards it.
cdef int pooled = 0


cdef void destroy_owned_tensor(TensmithObject* owned) noexcept:
    drop_reference((<OwnedTensor*>owned).owner)
    free(owned)


cdef inline OwnedTensor* acquire_tensor(object owner, int rank) except NULL:
    global pooled
    cdef OwnedTensor* owned
    if pooled > 0 and rank <= POOLED_RANK:
        pooled -= 1
        owned = pool[pooled]
    else:
        owned = <OwnedTensor*>allocate_memory(
            sizeof(OwnedTensor) + 2 * sizeof(int64_t) * max(rank, <int>POOLED_RANK))
    initialize_object(&owned.header, kTensmithTensor, destroy_owned_tensor)
    owned.owner = add_reference(owner)
    owned.tensor.ndim = rank
    owned.tensor.shape = <int64_t*>(owned + 1)
    owned.tensor.strides = owned.tensor.shape + rank
    owned.tensor.byte_offset = 0
    return owned


cdef inline void recycle_tensor(OwnedTensor* owned) noexcept:
    global pooled
    cdef PyObject* owner = owned.owner
    if pooled < POOL_SIZE:
        pool[pooled] = owned
        pooled += 1
    else:
        free(owned)
    Py_XDECREF(owner)


# ---- NumPy

cdef TensmithObject* import_numpy(object source) except NULL:
    cdef PyArrayObject* array = <PyArrayObject*>source
    cdef int number = PyArray_TYPE(array)
    cdef DLDataType dtype
    if 0 <= number < NPY_NTYPES_LEGACY and builtin_dtypes[number].bits != 0:
        dtype = builtin_dtypes[number]
    else:
        dtype = get_extension_dtype(source.dtype)
    if not PyArray_ISNOTSWAPPED(array):
        raise BufferError("DLPack cannot describe an array whose bytes are swapped")
    if not PyArray_FLAGS(array) & NPY_ARRAY_ALIGNED:
        raise BufferError("DLPack cannot describe an array whose elements are misaligned")

    cdef int rank = PyArray_NDIM(array)
    cdef const int64_t* shape = PyArray_DIMS(array)
    cdef const int64_t* strides = PyArray_STRIDES(array)
    cdef int64_t item_size = dtype.bits // 8  # A power of two.
    cdef int axis
    for axis in range(rank):
        if strides[axis] & (item_size - 1) and shape[axis] > 1:
            raise BufferError("DLPack cannot describe strides that split an element")

    cdef OwnedTensor* owned = acquire_tensor(source, rank)
    owned.header.flags = 0 if PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE else kTensmithReadOnly
    owned.tensor.data = PyArray_DATA(array)
    owned.tensor.device = DLDevice(kDLCPU, 0)
    owned.tensor.dtype = dtype
    for axis in range(rank):
        owned.tensor.shape[axis] = shape[axis]
        owned.tensor.strides[axis] = strides[axis] >> trailing_zeros(item_size)
    return &owned.header


# ---- The exchange API

cdef struct ExchangeApi:
    DLPackVersion version
    ExchangeApi* older
    void* allocate_memory
    void* import_owned
    void* export_owned
    int (*describe)(PyObject*, DLTensor*) noexcept
    int (*current_stream)(int32_t, int32_t, void**) except -1


cdef dict exchange_apis = {}  # From a type to its table's address. It keeps the types alive.
cdef PyTypeObject* recent_type = NULL
cdef ExchangeApi* recent_api = NULL


cdef inline ExchangeApi* get_exchange_api(object source) except? NULL:
    return recent_api if Py_TYPE(source) == recent_type else find_exchange_api(type(source))


cdef ExchangeApi* find_exchange_api(object source_type) except? NULL:
    global recent_type, recent_api
    cdef ExchangeApi* api = <ExchangeApi*><uintptr_t>exchange_apis.get(source_type, 0)
    if api == NULL:
        capsule = getattr(source_type, "__dlpack_c_exchange_api__", None)
        # The exchange API has no read-only flag.
        if not PyCapsule_IsValid(capsule, "dlpack_exchange_api") or is_jax_array_type(source_type):
            return NULL
        api = <ExchangeApi*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        while api != NULL and api.version.major != DLPACK_MAJOR_VERSION:
            api = api.older
        if api == NULL or api.describe == NULL:
            return NULL
        exchange_apis[source_type] = <uintptr_t>api
    recent_type, recent_api = <PyTypeObject*>source_type, api
    return api


cdef TensmithObject* check_materialized(OwnedTensor* owned) except NULL:
    """Rejects PyTorch tensors whose storage does not contain their values."""
    source = <object>owned.owner
    try:
        for predicate, resolver in ("is_conj", "resolve_conj"), ("is_neg", "resolve_neg"):
            if hasattr(source, predicate) and getattr(source, predicate)():
                raise BufferError(f"the tensor is a lazy view of other values; call {resolver}()")
        if owned.tensor.data == NULL and 0 not in to_tuple(owned.tensor.shape, owned.tensor.ndim):
            raise BufferError("the tensor has no memory (its data pointer is NULL)")
    except BaseException:
        release_holding_gil(&owned.header)
        raise
    return &owned.header


cdef int raise_export_error() except -1:
    try:
        return resume_exception()
    except RuntimeError as error:
        # PyTorch adds its C++ stack after the first line.
        raise BufferError(str(error).partition("\n")[0]) from None


cdef TensmithObject* import_exchanged(object source, ExchangeApi* api) except NULL:
    cdef DLTensor tensor
    if api.describe(<PyObject*>source, &tensor) != 0:
        raise_export_error()
    if tensor.strides == NULL and tensor.ndim > 0:
        return import_by_protocol(source)
    # The check is slow, so it runs only where needed. A negated view is the imaginary part of a
    # conjugated one, so it starts at an odd element offset.
    cdef bint needs_check = tensor.data == NULL or tensor.dtype.code == kDLComplex or (
        tensor.dtype.code == kDLFloat and <uintptr_t>tensor.data & (tensor.dtype.bits // 8)
    )

    # The shape and strides point into `source`, which another thread may reshape during the call.
    cdef OwnedTensor* owned = acquire_tensor(source, tensor.ndim)
    cdef int axis
    for axis in range(tensor.ndim):
        owned.tensor.shape[axis] = tensor.shape[axis]
        owned.tensor.strides[axis] = tensor.strides[axis]
    owned.tensor.data = tensor.data
    owned.tensor.byte_offset = tensor.byte_offset
    owned.tensor.device = tensor.device
    owned.tensor.dtype = tensor.dtype
    return check_materialized(owned) if needs_check else &owned.header


# ---- Capsules

cdef void delete_legacy(void* owner) noexcept:
    cdef DLManagedTensor* managed = <DLManagedTensor*>owner
    if managed.deleter != NULL:
        managed.deleter(managed)


cdef bint is_jax_array_type(object source_type) except -1:
    """JAX arrays are immutable, but define a __setitem__ that raises."""
    return str(source_type.__module__).partition(".")[0] in ("jax", "jaxlib")


cdef TensmithObject* import_capsule(object capsule, bint is_mutable) except NULL:
    """`is_mutable` replaces the read-only flag, which DLPack before 1.0 lacks."""
    cdef void* managed
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        managed = PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        return check_object(tensmith_ffi_tensor_from_dlpack(<DLManagedTensorVersioned*>managed))
    if PyCapsule_IsValid(capsule, "dltensor"):
        managed = PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
        return check_object(tensmith_ffi_tensor_wrap(
            &(<DLManagedTensor*>managed).dl_tensor,
            0 if is_mutable else kTensmithReadOnly | FROM_LEGACY_DLPACK,
            managed,
            delete_legacy,
        ))
    raise ValueError(f"expected a DLPack capsule that has not been used, got {capsule!r}")


cdef TensmithObject* import_by_protocol(object source) except NULL:
    try:
        capsule = source.__dlpack__(max_version=(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION))
    except TypeError:
        capsule = source.__dlpack__()
    cdef bint is_jax_array = is_jax_array_type(type(source))
    cdef TensmithObject* tensor = import_capsule(
        capsule, hasattr(source, "__setitem__") and not is_jax_array)
    if is_jax_array:
        tensor.flags |= kTensmithReadOnly
    return tensor


cdef inline TensmithObject* import_tensor(object source) except? NULL:
    """Returns a new reference, or NULL for a non-tensor. Raises BufferError if unrepresentable."""
    if Py_TYPE(source) == &PyArray_Type:
        return import_numpy(source)
    if Py_TYPE(source) == recent_type:
        return import_exchanged(source, recent_api)
    return import_other_tensor(source)


cdef TensmithObject* import_other_tensor(object source) except? NULL:
    if isinstance(source, Tensor):
        return tensmith_ffi_retain(get_shareable_object(source))
    if PyArray_Check(source):
        return import_numpy(source)
    # Newer versions of NumPy give scalars a __dlpack__, but they stay scalars here.
    if not hasattr(source, "__dlpack__") or isinstance(source, (type, numpy.generic)):
        return NULL
    cdef ExchangeApi* api = get_exchange_api(source)
    return import_by_protocol(source) if api == NULL else import_exchanged(source, api)
