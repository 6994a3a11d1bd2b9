# The Tensor class, and its export to NumPy and other DLPack consumers.

cdef enum:
    NUMPY_MAX_RANK = 64
    DEFAULT_CUDA_STREAM = 1  # In both DLPack and the CUDA driver.


@cython.final
cdef class Tensor(Handle):
    """A tensor that shares its memory with C++. Make one with `from_dlpack`."""

    @property
    def shape(self):
        return to_tuple(get_dl_tensor(self).shape, get_dl_tensor(self).ndim)

    @property
    def strides(self):
        """In elements, not bytes."""
        return to_tuple(get_dl_tensor(self).strides, get_dl_tensor(self).ndim)

    @property
    def ndim(self):
        return get_dl_tensor(self).ndim

    @property
    def dtype(self):
        return make_dtype(get_dl_tensor(self).dtype)

    @property
    def device(self):
        return make_device(get_dl_tensor(self).device)

    @property
    def read_only(self):
        return get_object(self).flags & kTensmithReadOnly != 0

    def data_ptr(self):
        """The address of the first element."""
        return <uintptr_t>get_dl_tensor(self).data + get_dl_tensor(self).byte_offset

    def numpy(self):
        """A NumPy array over the same memory."""
        # The array needs a separate handle, since a borrowed tensor's handle is invalidated.
        return as_numpy(bind_handle(Tensor.__new__(Tensor), get_shareable_object(self)))

    def __array__(self, dtype=None, copy=None):
        view = self.numpy()
        if copy is False and dtype is not None and view.dtype != dtype:
            raise ValueError(f"a tensor of {self.dtype} cannot become {dtype} without a copy")
        return view.astype(view.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self):
        return get_dl_tensor(self).device.device_type, get_dl_tensor(self).device.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"the tensor is on {self.device}, and cannot move to {dl_device}")
        if stream is not None and stream != -1 and get_dl_tensor(self).device.device_type == kDLCPU:
            raise ValueError("a tensor on the CPU has no stream")
        get_shareable_object(self)
        if stream != -1 and get_dl_tensor(self).device.device_type == kDLCUDA:
            make_stream_wait(self, stream)
        cdef Tensor exported = from_dlpack(as_numpy(self).copy()) if copy else self
        if max_version is not None and max_version[0] >= DLPACK_MAJOR_VERSION:
            return create_versioned_capsule(get_object(exported), copy)
        # A tensor imported from legacy DLPack had no read-only flag to preserve.
        if exported.read_only and not exported.pointer.flags & FROM_LEGACY_DLPACK:
            raise BufferError("the tensor is read-only, which DLPack before 1.0 cannot express")
        return create_legacy_capsule(get_object(exported))

    def __repr__(self):
        if self.pointer == NULL:
            return "Tensor(empty)"
        return f"Tensor({self.dtype}{list(self.shape)} on {self.device})"


def from_dlpack(source):
    """A Tensor over the memory of an array, of anything with __dlpack__, or of a DLPack capsule."""
    cdef Tensor tensor = Tensor.__new__(Tensor)
    if PyCapsule_CheckExact(source):
        tensor.pointer = import_capsule(source, False)
    else:
        tensor.pointer = import_tensor(source)
    if tensor.pointer == NULL:
        raise TypeError(f"expected an object with __dlpack__, got {type(source).__name__}")
    return tensor


cdef inline DLTensor* get_dl_tensor(Tensor tensor) except NULL:
    return &(<TensmithTensorObject*>get_object(tensor)).tensor


cdef int make_stream_wait(Tensor tensor, object stream) except -1:
    """Makes the consumer's `stream` wait for the stream that produces the tensor."""
    cdef DLDevice device = get_dl_tensor(tensor).device
    cdef OwnedTensor* owned = <OwnedTensor*>get_object(tensor)
    cdef void* producer_stream = tensmith_ffi_tensor_stream(&owned.header)
    if owned.header.destroy == destroy_owned_tensor:
        get_exchange_api(<object>owned.owner).current_stream(
            device.device_type, device.device_id, &producer_stream)
    if stream is not None and (not isinstance(stream, int) or stream < 0):
        raise ValueError(f"a CUDA stream is a handle, None or -1, not {stream!r}")
    first, second = <uintptr_t>producer_stream or DEFAULT_CUDA_STREAM, stream or DEFAULT_CUDA_STREAM
    if first != second:
        load_runtime().order_cuda_streams(device.device_id, first, second)
    return 0


cdef tuple to_tuple(const int64_t* numbers, size_t count):
    return tuple([numbers[i] for i in range(count)])


cdef object as_numpy(Tensor owner):
    cdef const DLTensor* tensor = get_dl_tensor(owner)
    if tensor.device.device_type != kDLCPU and tensor.device.device_type != kDLCUDAHost:
        raise BufferError(f"NumPy cannot view a tensor on {owner.device}")
    if tensor.ndim > NUMPY_MAX_RANK:
        raise BufferError(f"NumPy cannot view a tensor of rank {tensor.ndim}")
    cdef int64_t[NUMPY_MAX_RANK] strides
    cdef int axis
    for axis in range(tensor.ndim):
        strides[axis] = tensor.strides[axis] * (tensor.dtype.bits // 8)
    array = PyArray_NewFromDescr(
        &PyArray_Type,
        <PyArray_Descr*>add_reference(to_numpy_dtype(tensor.dtype)),
        tensor.ndim,
        tensor.shape,
        strides,
        # Given NULL, which an empty tensor may have, NumPy would allocate.
        <void*>tensor if tensor.data == NULL else <char*>tensor.data + tensor.byte_offset,
        0 if owner.pointer.flags & kTensmithReadOnly else NPY_ARRAY_WRITEABLE,
        NULL,
    )
    PyArray_SetBaseObject(<PyArrayObject*>array, add_reference(owner))
    return array


cdef void destroy_capsule(object capsule) noexcept:
    """A consumer renames the capsule. With its original name, it still owns the tensor."""
    cdef DLManagedTensorVersioned* managed
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        managed.deleter(managed)
    elif PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy(PyCapsule_GetPointer(capsule, "dltensor"))


cdef object create_versioned_capsule(TensmithObject* tensor, bint copied):
    cdef DLManagedTensorVersioned* managed = tensmith_ffi_tensor_to_dlpack(tensor)
    if managed == NULL:
        raise_pending_error()
    if copied:
        managed.flags |= DLPACK_FLAG_BITMASK_IS_COPIED
    return PyCapsule_New(managed, "dltensor_versioned", destroy_capsule)


cdef void release_legacy_export(DLManagedTensor* managed) noexcept:
    tensmith_ffi_release(<TensmithObject*>managed.manager_ctx)
    free(managed)


cdef object create_legacy_capsule(TensmithObject* tensor):
    cdef DLManagedTensor* managed = <DLManagedTensor*>allocate_memory(sizeof(DLManagedTensor))
    managed.dl_tensor = (<TensmithTensorObject*>tensor).tensor
    managed.manager_ctx = tensmith_ffi_retain(tensor)
    tensmith_ffi_tensor_mark_shared(tensor)
    managed.deleter = release_legacy_export
    return PyCapsule_New(managed, "dltensor", destroy_capsule)
