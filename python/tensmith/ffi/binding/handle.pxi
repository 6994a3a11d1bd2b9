@cython.freelist(16)
cdef class Handle:
    """One reference to a reference-counted object. Handles compare by object identity."""

    cdef TensmithObject* pointer

    def __init__(self, *arguments, **keywords):
        raise TypeError(f"a {type(self).__name__} cannot be constructed from Python")

    def __dealloc__(self):
        if self.pointer == NULL:
            return
        if self.pointer.type == kTensmithTensor:
            release_holding_gil(self.pointer)
        else:
            # A C++ destructor may join a thread that is waiting to run a callback.
            with nogil:
                tensmith_ffi_release(self.pointer)

    def __eq__(self, other):
        if not isinstance(other, Handle):
            return NotImplemented
        return self.pointer == (<Handle>other).pointer

    def __hash__(self):
        return <uintptr_t>self.pointer >> 4


cdef inline TensmithObject* get_object(Handle handle) except NULL:
    if handle.pointer == NULL:
        raise ValueError(
            f"this {type(handle).__name__} is empty: it was never initialized, "
            "or was borrowed by a callback that has returned"
        )
    return handle.pointer


cdef inline void release_holding_gil(TensmithObject* pointer) noexcept:
    """Releases the binding's objects directly, without their destructors' GIL acquisition."""
    if pointer.destroy == destroy_owned_tensor and tensmith_ffi_is_unique(pointer):
        recycle_tensor(<OwnedTensor*>pointer)
    elif pointer.destroy == destroy_callback and tensmith_ffi_is_unique(pointer):
        Py_XDECREF(<PyObject*>(<TensmithFunction*>pointer).info.context)
        free(pointer)
    else:
        tensmith_ffi_release(pointer)


cdef inline object bind_handle(Handle handle, TensmithObject* pointer):
    handle.pointer = tensmith_ffi_retain(pointer)
    return handle
