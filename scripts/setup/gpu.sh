# A real OpenCL runtime, unmodified CUDA and OpenCL clients, NVIDIA's headers and runtimes, and a reader of our traces.
debian clpeak g++ ocl-icd-opencl-dev pocl-opencl-icd python3-venv
venv gpu 'numba-cuda[cu13]==0.30.4' cuda-toolkit==13.5.1 nvidia-cuda-runtime-cu12==12.8.90 pyopencl HolisticTraceAnalysis==0.5.0
# The oldest glibc that the probe must load on.
conda_forge glibc-2.28 sysroot_linux-64=2.28
