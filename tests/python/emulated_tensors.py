"""Tensors on the emulated GPU, which PyTorch cannot reach. Its plug-in must be the one that the loader finds."""

import ctypes
from functools import cache

import torch
from torch.utils.dlpack import to_dlpack

CPU, CUDA = 1, 2
THREADS_STREAM = ctypes.c_void_p(2)


class Header(ctypes.Structure):
    """The start of a DLManagedTensor."""

    _fields_ = [("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32)]


def header_of(capsule):
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return Header.from_address(read(capsule, b"dltensor"))


@cache
def runtime():
    return ctypes.CDLL("libplanish_cuda.so")


def copy(to, source, size):
    pointers = ctypes.c_void_p(to), ctypes.c_void_p(source)
    assert runtime().cudaMemcpyAsync(*pointers, ctypes.c_size_t(size), 4, THREADS_STREAM) == 0
    assert runtime().cudaStreamSynchronize(THREADS_STREAM) == 0


class EmulatedTensor:
    def __init__(self, tensor, card=0):
        self.twin = tensor.clone(memory_format=torch.contiguous_format)
        self.card = card
        self.memory = ctypes.c_void_p()
        assert runtime().cudaMalloc(ctypes.byref(self.memory), ctypes.c_size_t(max(tensor.nbytes, 1))) == 0
        if tensor.nbytes:
            copy(self.memory.value, self.twin.data_ptr(), tensor.nbytes)

    def __del__(self):
        runtime().cudaFree(self.memory)

    def __dlpack__(self, **_):
        capsule = to_dlpack(self.twin)
        header = header_of(capsule)
        header.data, header.device_type, header.device_id = self.memory.value, CUDA, self.card
        return capsule

    def cpu(self):
        if self.twin.nbytes:
            copy(self.twin.data_ptr(), self.memory.value, self.twin.nbytes)
        return self.twin


def from_dlpack(result):
    """planish finds this beside the type of its first input. It brings a result to the host."""
    capsule = result.__dlpack__()
    header = header_of(capsule)
    assert header.device_type == CUDA
    header.device_type, header.device_id = CPU, 0
    unreadable = torch.from_dlpack(capsule)
    tensor = torch.empty(unreadable.shape, dtype=unreadable.dtype)
    if tensor.nbytes:
        copy(tensor.data_ptr(), unreadable.data_ptr(), tensor.nbytes)
    return tensor
