# The parts of the CPython and NumPy C APIs that Cython does not declare in the required form.
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t


cdef extern from "frameobject.h":
    pass

cdef extern from "unistd.h":
    int gettid()

cdef extern from "Python.h":
    ctypedef struct PyThreadState
    ctypedef int PyGILState_STATE

    PyGILState_STATE PyGILState_Ensure()
    void PyGILState_Release(PyGILState_STATE)
    PyThreadState* PyGILState_GetThisThreadState()
    PyThreadState* PyThreadState_Get()
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)
    unsigned long PyThread_get_thread_ident()
    int Py_EnterRecursiveCall "!!Py_EnterRecursiveCall"(const char*) except 1
    void Py_LeaveRecursiveCall()

    Py_ssize_t PyVectorcall_NARGS(size_t)
    object PyObject_Vectorcall(object, PyObject**, size_t, PyObject*)
    PyObject** PySequence_Fast_ITEMS(object)
    object PyCode_NewEmpty "(PyObject*)PyCode_NewEmpty"(const char*, const char*, int)
    object PyFrame_New "(PyObject*)PyFrame_New"(PyThreadState*, void*, object, PyObject*)
    object PyInstanceMethod_New(object)
    bint PyFunction_Check(object)
    Py_ssize_t Py_REFCNT(PyObject*)
    bint PyLong_CheckExact(PyObject*)
    bint PyFloat_CheckExact(PyObject*)
    bint PyUnicode_CheckExact(PyObject*)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject*)
    double PyFloat_AS_DOUBLE(PyObject*)
    const char* PyUnicode_DATA(PyObject*)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject*)
    const char* PyUnicode_AsUTF8AndSize(object, Py_ssize_t*) except NULL
    PyObject* Py_None
    PyObject* Py_True
    PyObject* Py_False


cdef extern from *:
    """
    /* Reads an int of one digit without a call. */
    static inline int read_small_int(PyObject* number, int64_t* value) {
    #if PY_VERSION_HEX >= 0x030C0000
      if (!PyUnstable_Long_IsCompact((PyLongObject*)number)) return 0;
      *value = PyUnstable_Long_CompactValue((PyLongObject*)number);
    #else
      if (Py_SIZE(number) < -1 || Py_SIZE(number) > 1) return 0;
      *value = Py_SIZE(number) ? Py_SIZE(number) * ((PyLongObject*)number)->ob_digit[0] : 0;
    #endif
      return 1;
    }

    /* Cython has no syntax for a type whose instances carry a vectorcall entry point. */
    static inline void enable_vectorcall(PyObject* instance, void* entry) {
      Py_TYPE(instance)->tp_vectorcall_offset = (char*)entry - (char*)instance;
      Py_TYPE(instance)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    #define disable_vectorcall(self) (Py_TYPE(self)->tp_flags &= ~Py_TPFLAGS_HAVE_VECTORCALL)
    #define inherits_call(instance, base) (Py_TYPE(instance)->tp_call == (base)->tp_call)

    /* Omits the binding's frames from tracebacks, which then show only Python and C++ frames.
       An exception without any frame gets one, because Cython's handlers rely on that. */
    static inline void start_traceback(PyFrameObject* frame) {
      PyObject *type, *value, *traceback;
      PyErr_Fetch(&type, &value, &traceback);
      PyErr_Restore(type, value, traceback);
      if (traceback == NULL) PyTraceBack_Here(frame);
    }
    #define PyTraceBack_Here(frame) start_traceback(frame)

    #define atomic_add(counter, step) __atomic_add_fetch(counter, step, __ATOMIC_SEQ_CST)
    #define atomic_read(counter) __atomic_load_n(counter, __ATOMIC_SEQ_CST)
    """
    bint read_small_int(PyObject* number, int64_t* value)
    void enable_vectorcall(object instance, void* entry)
    void disable_vectorcall(object instance)
    bint inherits_call(object instance, PyTypeObject* base)
    long atomic_add(long* counter, long step) nogil
    long atomic_read(long* counter) nogil
    int trailing_zeros "__builtin_ctzll"(int64_t number)


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArrayObject
    ctypedef struct PyArray_Descr
    PyTypeObject PyArray_Type

    enum:
        NPY_ARRAY_ALIGNED
        NPY_ARRAY_WRITEABLE
        NPY_NTYPES_LEGACY

    int _import_array() except -1
    bint PyArray_Check(object)
    int PyArray_TYPE(PyArrayObject*)
    int PyArray_NDIM(PyArrayObject*)
    int PyArray_FLAGS(PyArrayObject*)
    bint PyArray_ISNOTSWAPPED(PyArrayObject*)
    void* PyArray_DATA(PyArrayObject*)
    const int64_t* PyArray_DIMS(PyArrayObject*)
    const int64_t* PyArray_STRIDES(PyArrayObject*)
    # Both steal the reference to their second argument.
    object PyArray_NewFromDescr(
        PyTypeObject*, PyArray_Descr*, int, const int64_t*, const int64_t*, void*, int, PyObject*)
    int PyArray_SetBaseObject(PyArrayObject*, PyObject*) except -1
