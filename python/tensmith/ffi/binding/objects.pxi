# C++ classes as Python classes, and libraries as modules.

cdef class Object(Handle):
    """The base of every class that C++ exposes."""

    _constructor = None

    def __init__(self, *arguments):
        if self._constructor is None:
            raise TypeError(f"{type(self).__name__} has no constructor for Python")
        cdef Object result = self._constructor(*arguments)
        self.pointer, result.pointer = result.pointer, self.pointer

    def __repr__(self):
        return f"<{type(self).__name__} at {<uintptr_t>self.pointer:#x}>"


# Keyed by the addresses of a class's record and members, since members may be added later.
cdef dict python_classes = {}


cdef object get_python_class(const TensmithClass* record):
    key = (<uintptr_t>record, <uintptr_t>record.members)
    cached = python_classes.get(key)
    if cached is not None:
        return cached
    namespace = {"__slots__": ("__weakref__",), "__module__": "tensmith.ffi"}
    # The members are never released, so their address is never reused.
    members = unpack_map(tensmith_ffi_retain(record.members)) if record.members != NULL else {}
    for name, member in members.items():
        if name == "__init__":
            namespace["_constructor"] = member
        elif isinstance(member, list):
            namespace[name] = property(*member)
        else:
            namespace[name] = PyInstanceMethod_New(member)
    result = type(decode_c_string(record.name), (Object,), namespace)
    return python_classes.setdefault(key, result)


@cython.final
cdef class Module(Handle):
    """A shared library, whose exports are its attributes."""

    cdef dict __dict__

    @property
    def __file__(self):
        return os.fsdecode(<bytes>(<TensmithModule*>get_object(self)).path)

    def __getattr__(self, name):
        exports = ", ".join(sorted(vars(self))) or "nothing"
        raise AttributeError(f"{self.__file__} exports no {name!r}; it exports {exports}")

    def __repr__(self):
        return f"<Module {self.__file__}>"


cdef Module unpack_module(TensmithObject* pointer):
    cdef Module module = bind_handle(Module.__new__(Module), pointer)
    vars(module).update(unpack_map((<TensmithModule*>pointer).exports))
    return module


cdef object runtime_module = None


cdef object load_runtime():
    """Loads the library that implements CUDA copies and stream ordering."""
    global runtime_module
    if runtime_module is None:
        runtime_module = load_library(get_lib_dir() / "libtensmith_runtime.so")
    return runtime_module


def load_library(path):
    cdef bytes encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"the path {path!r} contains a NUL byte")
    cdef const char* text = encoded
    cdef TensmithObject* module
    with nogil:
        module = tensmith_ffi_module_load(text)
    return consume_object(check_object(module))
