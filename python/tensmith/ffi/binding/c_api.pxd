# Cython declarations for tensmith/ffi/c_api.h and DLPack.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "tensmith/ffi/c_api.h":
    enum:
        DLPACK_MAJOR_VERSION
        DLPACK_MINOR_VERSION
        DLPACK_FLAG_BITMASK_IS_COPIED
        kDLInt
        kDLUInt
        kDLFloat
        kDLComplex
        kDLBool
        kDLCPU
        kDLCUDA
        kDLCUDAHost

    ctypedef struct DLDataType:
        uint8_t code
        uint8_t bits
        uint16_t lanes

    ctypedef struct DLDevice:
        int32_t device_type
        int32_t device_id

    ctypedef struct DLTensor:
        void* data
        DLDevice device
        int32_t ndim
        DLDataType dtype
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset

    ctypedef struct DLManagedTensor:
        DLTensor dl_tensor
        void* manager_ctx
        void (*deleter)(DLManagedTensor*) noexcept

    ctypedef struct DLPackVersion:
        uint32_t major

    ctypedef struct DLManagedTensorVersioned:
        void (*deleter)(DLManagedTensorVersioned*) noexcept
        uint64_t flags

    enum:
        kTensmithNone
        kTensmithInt
        kTensmithBool
        kTensmithFloat
        kTensmithPointer
        kTensmithDType
        kTensmithDevice
        kTensmithTensorView
        kTensmithStringView
        kTensmithBytesView
        kTensmithFirstObject
        kTensmithString
        kTensmithBytes
        kTensmithFunction
        kTensmithShape
        kTensmithTensor
        kTensmithArray
        kTensmithMap
        kTensmithModule
        kTensmithClass
        kTensmithInstance
        kTensmithForeign
        kTensmithReadOnly
        kTensmithBrief
        kTensmithTuple

    ctypedef struct TensmithObject:
        uint64_t references
        int32_t type
        uint32_t flags
        void (*destroy)(TensmithObject*) noexcept

    ctypedef struct TensmithValue:
        int32_t type
        uint32_t extra
        int64_t integer
        double real
        void* pointer
        DLDataType dtype
        DLDevice device
        DLTensor* tensor
        const char* text
        TensmithObject* object

    ctypedef int (*TensmithPackedCall)(void*, const TensmithValue*, int32_t, TensmithValue*) noexcept

    ctypedef struct TensmithText:
        const char* data
        size_t size

    ctypedef struct TensmithFrame:
        const char* file
        const char* function
        int32_t line

    ctypedef struct TensmithString:
        TensmithText text

    ctypedef struct TensmithShape:
        const int64_t* sizes
        size_t rank

    ctypedef struct TensmithTensorObject:
        TensmithObject header
        DLTensor tensor

    ctypedef struct TensmithArray:
        const TensmithValue* items
        size_t size

    ctypedef struct TensmithMap:
        const TensmithValue* items
        size_t size

    ctypedef struct TensmithFunctionInfo:
        TensmithPackedCall call
        void* context
        const char* signature
        const char* doc
        TensmithFrame origin

    ctypedef struct TensmithFunction:
        TensmithObject header
        TensmithFunctionInfo info

    ctypedef struct TensmithErrorObject:
        TensmithText kind
        TensmithText message
        const TensmithFrame* frames
        size_t frame_count
        TensmithObject* cause

    ctypedef struct TensmithModule:
        const char* path
        TensmithObject* exports

    ctypedef struct TensmithClass:
        const char* name
        TensmithObject* members

    ctypedef struct TensmithInstance:
        const TensmithClass* type

    ctypedef struct TensmithName:
        char[40] text

    TensmithObject* tensmith_ffi_retain(TensmithObject*)
    bint tensmith_ffi_is_unique(const TensmithObject*)
    void tensmith_ffi_release(TensmithObject*) nogil
    TensmithText tensmith_ffi_text(const TensmithValue*)
    int tensmith_ffi_call(const TensmithObject*, const TensmithValue*, int32_t, TensmithValue*)
    int tensmith_ffi_own(const TensmithValue*, TensmithValue*)
    const char* tensmith_ffi_type_name(const TensmithValue*)

    TensmithObject* tensmith_ffi_string_create(int32_t, const char*, size_t)
    TensmithObject* tensmith_ffi_shape_create(const int64_t*, size_t)
    TensmithObject* tensmith_ffi_array_create(const TensmithValue*, size_t)
    TensmithObject* tensmith_ffi_map_create(const TensmithValue*, size_t)

    TensmithObject* tensmith_ffi_tensor_wrap(
        const DLTensor*, uint32_t, void*, void (*)(void*) noexcept)
    TensmithObject* tensmith_ffi_tensor_from_dlpack(DLManagedTensorVersioned*)
    DLManagedTensorVersioned* tensmith_ffi_tensor_to_dlpack(TensmithObject*)
    void tensmith_ffi_dtype_name(DLDataType, TensmithName*)
    int tensmith_ffi_dtype_parse(const char*, size_t, DLDataType*)
    void tensmith_ffi_device_name(DLDevice, TensmithName*)
    int tensmith_ffi_device_parse(const char*, size_t, DLDevice*)
    void* tensmith_ffi_stream(DLDevice)
    int tensmith_ffi_set_stream(DLDevice, void*)

    int tensmith_ffi_register(TensmithText, TensmithObject*, int) nogil
    int tensmith_ffi_unregister(TensmithText) nogil
    TensmithObject* tensmith_ffi_get_function(TensmithText)
    TensmithObject* tensmith_ffi_registered_names()
    TensmithObject* tensmith_ffi_module_load(const char*) nogil

    TensmithObject* tensmith_ffi_error_create(TensmithText, TensmithText, TensmithObject*)
    int tensmith_ffi_raise(const char*, const char*)
    int tensmith_ffi_raise_error(TensmithObject*)
    TensmithObject* tensmith_ffi_take_error()
    void tensmith_ffi_set_interrupt_check(int (*)() noexcept)


cdef extern from "<tensmith/ffi/tensor_stream.h>" nogil:
    void* tensmith_ffi_tensor_stream(const TensmithObject*)
    void tensmith_ffi_tensor_mark_shared(TensmithObject*)
