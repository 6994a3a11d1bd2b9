# A DLTensor* that C++ passes to a callback has no owner that Python could share, and an array over
# its memory cannot be revoked. So the borrowed Tensor is copied before it is exported or passed on,
# and writes to the copy are written back when the callback returns.

@cython.final
cdef class Borrow:
    cdef Tensor tensor  # The callback's argument.
    cdef const TensmithValue* view
    cdef object elements  # On the CPU, the private copy.
    cdef object snapshot  # The copy's initial values, if it is writable.


cdef dict active_borrows = {}  # By the address of a borrowed tensor's object.


cdef Tensor wrap_view(const DLTensor* view, uint32_t flags):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor.pointer = check_object(tensmith_ffi_tensor_wrap(view, flags, NULL, NULL))
    return tensor


cdef Tensor borrow_tensor(const TensmithValue* view, list borrows):
    cdef Borrow borrow = Borrow.__new__(Borrow)
    borrow.view = view
    borrow.tensor = wrap_view(view.tensor, view.extra | BORROWED)
    borrows.append(borrow)
    active_borrows[<uintptr_t>borrow.tensor.pointer] = borrow
    return borrow.tensor


cdef inline TensmithObject* get_shareable_object(Handle handle) except NULL:
    """Returns the handle's object, for a use that may outlive a callback."""
    if get_object(handle).flags & BORROWED and handle.pointer.type == kTensmithTensor:
        make_private_copy(active_borrows[<uintptr_t>handle.pointer])
    return handle.pointer


cdef object view_raw_elements(const DLTensor* view):
    """A writable array over a tensor on the host, whose elements compare by their bits."""
    cdef Tensor tensor = wrap_view(view, 0)
    cdef DLTensor* raw = get_dl_tensor(tensor)
    bits = <int>raw.dtype.bits * raw.dtype.lanes
    shape, strides = tensor.shape, tuple([stride * bits // 8 for stride in tensor.strides])
    if bits % 8:  # Packed elements are contiguous.
        shape, strides, bits = ((math.prod(shape) * bits + 7) // 8,), (1,), 8
    if 0 in shape:
        return numpy.empty(shape, numpy.uint8)
    kind = "u" if bits in (8, 16, 32, 64) else "V"
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "typestr": numpy.dtype(f"{kind}{bits // 8}").str,
        "shape": shape,
        "strides": strides,
    }
    return numpy.asarray(SimpleNamespace(__array_interface__=interface))


cdef void release_owner(void* owner) noexcept:
    drop_reference(<PyObject*>owner)


cdef int make_private_copy(Borrow borrow) except -1:
    cdef TensmithObject* borrowed = borrow.tensor.pointer
    cdef DLTensor layout = get_dl_tensor(borrow.tensor)[0]
    cdef uint32_t flags = borrowed.flags & kTensmithReadOnly
    cdef Tensor copy = Tensor.__new__(Tensor)
    if layout.device.device_type == kDLCUDA:
        copy = load_runtime().clone_cuda_tensor(wrap_view(&layout, 0), flags != 0)
    elif layout.device.device_type == kDLCPU or layout.device.device_type == kDLCUDAHost:
        elements = view_raw_elements(borrow.view.tensor).copy()
        snapshot = None if flags else elements.copy()
        layout.data, layout.strides = PyArray_DATA(<PyArrayObject*>elements), NULL
        layout.device = DLDevice(kDLCPU, 0)
        copy.pointer = check_object(
            tensmith_ffi_tensor_wrap(&layout, flags, add_reference(elements), release_owner))
    else:
        return 0  # Other devices have no copy function.
    # Copying releases the GIL, so another thread may have made a copy meanwhile.
    if borrow.tensor.pointer == borrowed:
        del active_borrows[<uintptr_t>borrowed]
        borrow.tensor.pointer, copy.pointer = copy.pointer, borrowed
        if layout.device.device_type == kDLCPU:
            borrow.elements, borrow.snapshot = elements, snapshot
    get_object(borrow.tensor)  # Raises if the callback has returned meanwhile.
    return 0


cdef int copy_changes_back(Borrow borrow) except -1:
    if borrow.tensor.pointer.flags & (BORROWED | kTensmithReadOnly):
        return 0
    if borrow.elements is None:
        load_runtime().copy_cuda_tensor(borrow.tensor, wrap_view(borrow.view.tensor, 0))
    elif borrow.elements.size:
        # The other elements may have been written through another pointer since.
        is_changed = borrow.elements != borrow.snapshot
        numpy.copyto(view_raw_elements(borrow.view.tensor), borrow.elements, where=is_changed)
    return 0


cdef int end_borrows(list borrows) except -1:
    """Invalidates the tensors, and returns whether one, or a view of one, escaped the callback."""
    cdef bint has_escaped = False
    cdef Borrow borrow
    try:
        for borrow in borrows:
            copy_changes_back(borrow)
    finally:
        for borrow in borrows:
            active_borrows.pop(<uintptr_t>borrow.tensor.pointer, None)
            has_escaped |= Py_REFCNT(<PyObject*>borrow.tensor) > 1
            has_escaped |= not tensmith_ffi_is_unique(borrow.tensor.pointer)
            tensmith_ffi_release(borrow.tensor.pointer)
            borrow.tensor.pointer = NULL
    return has_escaped
