# cython: language_level=3, auto_pickle=False, boundscheck=False, wraparound=False, cdivision=True
"""The Python binding of the packed-function ABI."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals, PyErr_Occurred, PyErr_Restore
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.pycapsule cimport (
    PyCapsule_CheckExact,
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF
from cpython.tuple cimport PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint32_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport strlen
from posix.unistd cimport getpid, usleep

from c_api cimport *
from python_api cimport *

import atexit
import builtins
import math
import os
import sys
from collections.abc import Mapping
from types import SimpleNamespace, TracebackType

import numpy

from tensmith.ffi.config import get_lib_dir

_import_array()

include "interpreter.pxi"
include "errors.pxi"
include "handle.pxi"
include "dtypes.pxi"
include "tensor_import.pxi"
include "tensor.pxi"
include "pack.pxi"
include "unpack.pxi"
include "calls.pxi"
include "borrowed.pxi"
include "callbacks.pxi"
include "objects.pxi"
include "array_function.pxi"
