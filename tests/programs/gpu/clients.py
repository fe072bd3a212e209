"""Programs on other people's GPU libraries. Each says `ready`, and then does its work for every line of input."""

import ctypes
import os
import sys


def bindings():
    from cuda.bindings import driver as cu

    cu.cuInit(0)
    cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])
    stream = cu.cuStreamCreate(0)[1]
    kernel = cu.cuModuleGetFunction(cu.cuModuleLoadData(b"ptx")[1], b"saxpy_200us")[1]

    def work():
        cu.cuMemAlloc(4096)
        for _ in range(3):
            cu.cuLaunchKernel(kernel, 4, 1, 1, 64, 1, 1, 0, stream, 0, 0)
        return int(cu.cuStreamSynchronize(stream)[0])

    return work


def numba():
    import numpy
    from numba import cuda

    @cuda.jit("void(float32[:])")
    def saxpy(values):
        values[cuda.grid(1)] *= 2

    kept = []

    def work():
        kept.append(cuda.to_device(numpy.ones(1024, numpy.float32)))
        for _ in range(3):
            saxpy[4, 64](kept[-1])
        return int(kept[-1].copy_to_host().sum() != 1024)

    return work


def pyopencl():
    import numpy
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    saxpy = cl.Program(context, "kernel void saxpy(global float *v) { v[get_global_id(0)] *= 2; }").build().saxpy
    kept = []

    def work():
        values = numpy.ones(1024, numpy.float32)
        kept.append(cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values))
        for _ in range(3):
            saxpy(queue, (256,), (64,), kept[-1])
        cl.enqueue_copy(queue, values, kept[-1])
        return int(values[0] != 8)

    return work


def cudart():
    """The real runtime gets as far as a private table of the driver's, which is not simulated."""
    runtime = ctypes.CDLL(sys.argv[2])
    return lambda: runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))


def plain():
    """Needs nothing installed, so it runs on every Python."""
    cu, context, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    cu.cuInit(0)
    cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cu.cuCtxSetCurrent(context)
    cu.cuModuleGetFunction(ctypes.byref(kernel), None, b"hang")

    def größe(size):
        return cu.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size))  # line: allocate

    def work():
        sum(map(größe, [100]))  # line: map
        # Each of these code objects is freed, and the next takes its address.
        for size in range(1, 4):
            exec(compile("\n" * size + "f(n)", f"made{size}.py", "exec"), {"f": größe, "n": size})
        return cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)  # line: launch

    return work


def detect():
    """Asks whether CUDA and OpenCL are in the process, as libraries with optional GPU support do."""
    names = ["cuInit", "cudaLaunch", "clGetPlatformIDs", "printf"]
    return lambda: [name for name in names if hasattr(ctypes.CDLL(None), name)] + os.listdir("/proc/self/task")[1:]


def forking():
    """Looks functions up, and leaves it to a child to use them."""
    _ = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount
    if os.fork():
        os.wait()
        sys.exit()
    return plain()


work = globals()[sys.argv[1]]()
print("ready", flush=True)
for _ in sys.stdin:
    print(work(), flush=True)  # line: main
