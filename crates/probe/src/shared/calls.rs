//! Every entry point that the probe intercepts, and what its arguments mean.
//!
//! All of them take only integers and pointers, so one wrapper serves them all. A test checks this table against
//! NVIDIA's and Khronos's headers.

use super::records::MemoryKind;

/// The newest CUDA whose headers the table has been checked against.
pub const CHECKED_CUDA_VERSION: u32 = 13050;
pub const MAX_ARGUMENTS: usize = 14;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The exported name, ending in NUL.
    pub c_symbol: &'static str,
    /// What the per-thread flavour adds to it, or nothing if there is none.
    pub suffix: &'static str,
    /// The CUDA version from which `cuGetProcAddress` gives this signature.
    pub since: u32,
    pub arity: u8,
    pub on: On,
    pub role: Role,
}

/// The stream or queue of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum On {
    Nothing,
    Default,
    Argument(u8),
    /// In the `CUlaunchConfig` that the first argument points to.
    Config,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Resolve,
    /// Logged, and no more. Threads that start during any call are the runtime's.
    Plain,
    Cuda(Cuda),
    OpenCl(OpenCl),
    Legacy(Legacy),
    Tensor,
    TensorFailure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cuda {
    Launch(Form),
    Queue(Task, Size),
    SyncStream,
    /// Not logged, since programs spin on it. It only follows its stream under `--private-stream`.
    QueryStream,
    SyncEvent,
    SyncContext,
    RecordEvent,
    /// All later work of a context waits for an event.
    ContextWait,
    BeginCapture,
    EndCapture,
    /// The name of the handle that comes back is in this argument.
    Name(u8),
    KernelFunction,
    Unload,
    DestroyStream,
    CreateContext,
    AttachContext,
    DetachContext,
    DestroyContext,
    DestroyGreenContext,
    ReleasePrimary,
    ResetPrimary,
    Allocate(MemoryKind),
    Free,
    FreeAsync,
    Register,
    Create,
    Retain,
    Release,
    Map,
    Unmap,
}

/// Where a launch has its function and dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Arguments,
    Config,
    Grid,
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenCl {
    /// The event comes back through the last argument.
    Enqueue(Task, Size),
    /// Likewise, but the call returns a pointer, and its status through an argument after the event.
    Map(Size),
    Finish,
    WaitForEvents,
    CreateContext,
    CreateQueue,
    CreateQueueWithProperties,
    RetainQueue,
    ReleaseQueue,
    QueueInfo,
    ProfilingInfo,
    /// The size is in this argument.
    CreateBuffer(u8),
    SvmAllocate,
    SvmFree,
    EnqueueSvmFree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Legacy {
    Configure,
    Launch,
}

/// What a piece of queued work is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Kernel,
    Graph,
    HostFunction,
    Copy(Direction),
    Memset,
    /// For the event in the second argument.
    WaitEvent,
    Wait,
    Free,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    HtoD,
    DtoH,
    DtoD,
    PtoP,
    Unknown,
}

/// How many bytes a copy or a fill covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    None,
    /// An argument, times the size of an element.
    Count(u8, u8),
    /// The product of an argument and the next, times the size of an element.
    Area(u8, u8),
    /// The product of so many words, at a word offset from where an argument points.
    Extent {
        argument: u8,
        offset: u8,
        words: u8,
    },
    /// The sum of the array in the third argument, whose length is in the fourth.
    Batch,
}

impl Entry {
    pub fn symbol(&self) -> &'static str {
        self.c_symbol.strip_suffix('\0').unwrap_or(self.c_symbol)
    }

    /// The name without its `_v2`, as programs write it.
    pub fn name(&self) -> &'static str {
        let symbol = self.symbol();
        match (self.role, symbol.as_bytes()) {
            (Role::Tensor | Role::TensorFailure, _) => "c10",
            (_, [name @ .., b'_', b'v', _]) => symbol.get(..name.len()).unwrap_or(symbol),
            _ => symbol,
        }
    }

    pub fn is_opencl(&self) -> bool {
        self.c_symbol.starts_with("cl")
    }

    pub fn task(&self) -> Option<Task> {
        match self.role {
            Role::Cuda(Cuda::Launch(_)) | Role::Legacy(Legacy::Launch) => Some(Task::Kernel),
            Role::Cuda(Cuda::Queue(task, _)) | Role::OpenCl(OpenCl::Enqueue(task, _)) => Some(task),
            Role::Cuda(Cuda::FreeAsync) | Role::OpenCl(OpenCl::EnqueueSvmFree) => Some(Task::Free),
            Role::OpenCl(OpenCl::Map(_)) => Some(Task::Copy(Direction::Unknown)),
            _ => None,
        }
    }
}

/// `WidthInBytes` and what follows it, in `CUDA_MEMCPY2D` and in `CUDA_MEMCPY3D` and its peer form.
pub const EXTENT_2D: Size = Size::Extent { argument: 0, offset: 14, words: 2 };
pub const EXTENT_3D: Size = Size::Extent { argument: 0, offset: 22, words: 3 };
const REGION: Size = Size::Extent { argument: 5, offset: 0, words: 3 };

const fn launch(form: Form) -> Role {
    Role::Cuda(Cuda::Launch(form))
}

const fn queue(task: Task) -> Role {
    Role::Cuda(Cuda::Queue(task, Size::None))
}

const fn copy(direction: Direction, size: Size) -> Role {
    Role::Cuda(Cuda::Queue(Task::Copy(direction), size))
}

const fn memset(size: Size) -> Role {
    Role::Cuda(Cuda::Queue(Task::Memset, size))
}

const fn enqueue(task: Task, size: Size) -> Role {
    Role::OpenCl(OpenCl::Enqueue(task, size))
}

macro_rules! table {
    ($($symbol:ident [$($suffix:literal)?] $since:literal, $arity:literal, $on:expr, $role:expr;)*) => {
        pub static ENTRIES: [Entry; [$($since,)*].len()] = {
            use Role::{Cuda as Cu, OpenCl as Cl, Plain, Resolve, Tensor, TensorFailure};
            use {Cuda::*, Direction::*, On::*, OpenCl::*, Size::{Area, Batch, Count}};
            use Task::{Copy, Graph, HostFunction, Kernel, Memset, Other, Wait, WaitEvent};
            [$(Entry {
                c_symbol: concat!(stringify!($symbol), "\0"),
                suffix: concat!($($suffix)?),
                since: $since,
                arity: { assert!(MAX_ARGUMENTS.checked_sub($arity).is_some()); $arity },
                on: $on,
                role: $role,
            },)*]
        };
    };
}

// symbol [suffix] since, arity, stream, role;
table! {
    cuGetProcAddress [] 11030, 4, Nothing, Resolve;
    cuGetProcAddress_v2 [] 12000, 5, Nothing, Resolve;
    cuInit [] 2000, 1, Nothing, Plain;
    cuDevicePrimaryCtxRetain [] 7000, 2, Nothing, Plain;
    cuDevicePrimaryCtxRelease [] 7000, 1, Nothing, Cu(ReleasePrimary);
    cuDevicePrimaryCtxRelease_v2 [] 11000, 1, Nothing, Cu(ReleasePrimary);
    cuDevicePrimaryCtxReset [] 7000, 1, Nothing, Cu(ResetPrimary);
    cuDevicePrimaryCtxReset_v2 [] 11000, 1, Nothing, Cu(ResetPrimary);
    cuCtxCreate_v2 [] 3020, 3, Nothing, Cu(Cuda::CreateContext);
    cuCtxCreate_v3 [] 11040, 5, Nothing, Cu(Cuda::CreateContext);
    cuCtxCreate_v4 [] 12050, 4, Nothing, Cu(Cuda::CreateContext);
    cuCtxAttach [] 2000, 2, Nothing, Cu(AttachContext);
    cuCtxDetach [] 2000, 1, Nothing, Cu(DetachContext);
    cuCtxDestroy [] 2000, 1, Nothing, Cu(DestroyContext);
    cuCtxDestroy_v2 [] 4000, 1, Nothing, Cu(DestroyContext);
    cuGreenCtxDestroy [] 12040, 1, Nothing, Cu(DestroyGreenContext);
    cuStreamCreate [] 2000, 2, Nothing, Plain;
    cuStreamCreateWithPriority [] 5050, 3, Nothing, Plain;
    cuStreamDestroy [] 2000, 1, Nothing, Cu(DestroyStream);
    cuStreamDestroy_v2 [] 4000, 1, Nothing, Cu(DestroyStream);
    cuModuleGetFunction [] 2000, 3, Nothing, Cu(Name(2));
    cuLibraryGetKernel [] 12000, 3, Nothing, Cu(Name(2));
    cuKernelGetFunction [] 12000, 2, Nothing, Cu(KernelFunction);
    cuModuleUnload [] 2000, 1, Nothing, Cu(Unload);
    cuLibraryUnload [] 12000, 1, Nothing, Cu(Unload);

    cuLaunchKernel ["_ptsz"] 4000, 11, Argument(8), launch(Form::Arguments);
    cuLaunchCooperativeKernel ["_ptsz"] 9000, 10, Argument(8), launch(Form::Arguments);
    cuLaunchKernelEx ["_ptsz"] 11060, 4, Config, launch(Form::Config);
    cuLaunch [] 2000, 1, Default, launch(Form::Single);
    cuLaunchGrid [] 2000, 3, Default, launch(Form::Grid);
    cuLaunchGridAsync [] 2000, 4, Argument(3), launch(Form::Grid);
    cuGraphLaunch ["_ptsz"] 10000, 2, Argument(1), queue(Graph);
    cuLaunchHostFunc ["_ptsz"] 10000, 3, Argument(0), queue(HostFunction);
    cuLaunchHostFunc_v2 ["_ptsz"] 13010, 4, Argument(0), queue(HostFunction);
    cuStreamAddCallback ["_ptsz"] 5000, 4, Argument(0), queue(HostFunction);

    cuMemcpy ["_ptds"] 4000, 3, Default, copy(Unknown, Count(2, 1));
    cuMemcpyAsync ["_ptsz"] 4000, 4, Argument(3), copy(Unknown, Count(2, 1));
    cuMemcpyHtoD_v2 ["_ptds"] 3020, 3, Default, copy(HtoD, Count(2, 1));
    cuMemcpyHtoDAsync_v2 ["_ptsz"] 3020, 4, Argument(3), copy(HtoD, Count(2, 1));
    cuMemcpyDtoH_v2 ["_ptds"] 3020, 3, Default, copy(DtoH, Count(2, 1));
    cuMemcpyDtoHAsync_v2 ["_ptsz"] 3020, 4, Argument(3), copy(DtoH, Count(2, 1));
    cuMemcpyDtoD_v2 ["_ptds"] 3020, 3, Default, copy(DtoD, Count(2, 1));
    cuMemcpyDtoDAsync_v2 ["_ptsz"] 3020, 4, Argument(3), copy(DtoD, Count(2, 1));
    cuMemcpyPeer ["_ptds"] 4000, 5, Default, copy(PtoP, Count(4, 1));
    cuMemcpyPeerAsync ["_ptsz"] 4000, 6, Argument(5), copy(PtoP, Count(4, 1));
    cuMemcpyHtoA_v2 ["_ptds"] 3020, 4, Default, copy(HtoD, Count(3, 1));
    cuMemcpyHtoAAsync_v2 ["_ptsz"] 3020, 5, Argument(4), copy(HtoD, Count(3, 1));
    cuMemcpyAtoH_v2 ["_ptds"] 3020, 4, Default, copy(DtoH, Count(3, 1));
    cuMemcpyAtoHAsync_v2 ["_ptsz"] 3020, 5, Argument(4), copy(DtoH, Count(3, 1));
    cuMemcpyAtoA_v2 ["_ptds"] 3020, 5, Default, copy(DtoD, Count(4, 1));
    cuMemcpyAtoD_v2 ["_ptds"] 3020, 4, Default, copy(DtoD, Count(3, 1));
    cuMemcpyDtoA_v2 ["_ptds"] 3020, 4, Default, copy(DtoD, Count(3, 1));
    cuMemcpy2D_v2 ["_ptds"] 3020, 1, Default, copy(Unknown, EXTENT_2D);
    cuMemcpy2DUnaligned_v2 ["_ptds"] 3020, 1, Default, copy(Unknown, EXTENT_2D);
    cuMemcpy2DAsync_v2 ["_ptsz"] 3020, 2, Argument(1), copy(Unknown, EXTENT_2D);
    cuMemcpy3D_v2 ["_ptds"] 3020, 1, Default, copy(Unknown, EXTENT_3D);
    cuMemcpy3DAsync_v2 ["_ptsz"] 3020, 2, Argument(1), copy(Unknown, EXTENT_3D);
    cuMemcpy3DPeer ["_ptds"] 4000, 1, Default, copy(PtoP, EXTENT_3D);
    cuMemcpy3DPeerAsync ["_ptsz"] 4000, 2, Argument(1), copy(PtoP, EXTENT_3D);
    cuMemcpyBatchAsync ["_ptsz"] 12080, 9, Argument(8), copy(Unknown, Batch);
    cuMemcpyBatchAsync_v2 ["_ptsz"] 13000, 8, Argument(7), copy(Unknown, Batch);
    cuMemcpy3DBatchAsync ["_ptsz"] 12080, 5, Argument(4), copy(Unknown, Size::None);
    cuMemcpy3DBatchAsync_v2 ["_ptsz"] 13000, 4, Argument(3), copy(Unknown, Size::None);
    cuMemcpyWithAttributesAsync ["_ptsz"] 13020, 5, Argument(4), copy(Unknown, Count(2, 1));
    cuMemcpy3DWithAttributesAsync ["_ptsz"] 13020, 3, Argument(2), copy(Unknown, Size::None);
    cuFabricCpyBatchAsync ["_ptsz"] 13050, 4, Argument(3), copy(PtoP, Size::None);
    cuMemPrefetchAsync ["_ptsz"] 8000, 4, Argument(3), copy(Unknown, Count(1, 1));
    cuMemPrefetchAsync_v2 ["_ptsz"] 12020, 5, Argument(4), copy(Unknown, Count(1, 1));
    cuMemPrefetchBatchAsync ["_ptsz"] 13000, 8, Argument(7), copy(Unknown, Size::None);
    cuMemDiscardAndPrefetchBatchAsync ["_ptsz"] 13000, 8, Argument(7), copy(Unknown, Size::None);

    cuMemsetD8_v2 ["_ptds"] 3020, 3, Default, memset(Count(2, 1));
    cuMemsetD16_v2 ["_ptds"] 3020, 3, Default, memset(Count(2, 2));
    cuMemsetD32_v2 ["_ptds"] 3020, 3, Default, memset(Count(2, 4));
    cuMemsetD8Async ["_ptsz"] 3020, 4, Argument(3), memset(Count(2, 1));
    cuMemsetD16Async ["_ptsz"] 3020, 4, Argument(3), memset(Count(2, 2));
    cuMemsetD32Async ["_ptsz"] 3020, 4, Argument(3), memset(Count(2, 4));
    cuMemsetD2D8_v2 ["_ptds"] 3020, 5, Default, memset(Area(3, 1));
    cuMemsetD2D16_v2 ["_ptds"] 3020, 5, Default, memset(Area(3, 2));
    cuMemsetD2D32_v2 ["_ptds"] 3020, 5, Default, memset(Area(3, 4));
    cuMemsetD2D8Async ["_ptsz"] 3020, 6, Argument(5), memset(Area(3, 1));
    cuMemsetD2D16Async ["_ptsz"] 3020, 6, Argument(5), memset(Area(3, 2));
    cuMemsetD2D32Async ["_ptsz"] 3020, 6, Argument(5), memset(Area(3, 4));

    cuCtxSynchronize [] 2000, 0, Nothing, Cu(SyncContext);
    cuCtxSynchronize_v2 [] 13000, 1, Nothing, Cu(SyncContext);
    cuStreamSynchronize ["_ptsz"] 2000, 1, Argument(0), Cu(SyncStream);
    cuEventSynchronize [] 2000, 1, Nothing, Cu(SyncEvent);
    cuStreamQuery ["_ptsz"] 2000, 1, Argument(0), Cu(QueryStream);
    cuEventRecord ["_ptsz"] 2000, 2, Argument(1), Cu(RecordEvent);
    cuEventRecordWithFlags ["_ptsz"] 11010, 3, Argument(1), Cu(RecordEvent);
    cuStreamWaitEvent ["_ptsz"] 3020, 3, Argument(0), queue(WaitEvent);
    cuCtxWaitEvent [] 12050, 2, Nothing, Cu(ContextWait);
    cuGreenCtxWaitEvent [] 12040, 2, Nothing, Cu(ContextWait);
    cuStreamWaitValue32 ["_ptsz"] 8000, 4, Argument(0), queue(Wait);
    cuStreamWaitValue32_v2 ["_ptsz"] 11070, 4, Argument(0), queue(Wait);
    cuStreamWaitValue64 ["_ptsz"] 9000, 4, Argument(0), queue(Wait);
    cuStreamWaitValue64_v2 ["_ptsz"] 11070, 4, Argument(0), queue(Wait);
    cuStreamWriteValue32 ["_ptsz"] 8000, 4, Argument(0), queue(Other);
    cuStreamWriteValue32_v2 ["_ptsz"] 11070, 4, Argument(0), queue(Other);
    cuStreamWriteValue64 ["_ptsz"] 9000, 4, Argument(0), queue(Other);
    cuStreamWriteValue64_v2 ["_ptsz"] 11070, 4, Argument(0), queue(Other);
    cuStreamBatchMemOp ["_ptsz"] 8000, 4, Argument(0), queue(Wait);
    cuStreamBatchMemOp_v2 ["_ptsz"] 11070, 4, Argument(0), queue(Wait);
    cuWaitExternalSemaphoresAsync ["_ptsz"] 10000, 4, Argument(3), queue(Wait);
    cuStreamBeginCapture ["_ptsz"] 10000, 1, Nothing, Cu(BeginCapture);
    cuStreamBeginCapture_v2 ["_ptsz"] 10010, 2, Nothing, Cu(BeginCapture);
    cuStreamBeginCaptureToGraph ["_ptsz"] 12030, 6, Nothing, Cu(BeginCapture);
    cuStreamBeginCaptureToCig ["_ptsz"] 13010, 2, Nothing, Cu(BeginCapture);
    cuStreamBeginRecaptureToGraph ["_ptsz"] 13030, 5, Nothing, Cu(BeginCapture);
    cuStreamEndCaptureToCig ["_ptsz"] 13010, 1, Nothing, Cu(EndCapture);
    cuStreamEndCapture ["_ptsz"] 10000, 2, Nothing, Cu(EndCapture);

    cuMemAlloc_v2 [] 3020, 2, Nothing, Cu(Allocate(MemoryKind::Plain));
    cuMemAllocPitch_v2 [] 3020, 5, Nothing, Cu(Allocate(MemoryKind::Pitched));
    cuMemAllocManaged [] 6000, 3, Nothing, Cu(Allocate(MemoryKind::Managed));
    cuMemAllocHost_v2 [] 3020, 2, Nothing, Cu(Allocate(MemoryKind::Pinned));
    cuMemHostAlloc [] 2020, 3, Nothing, Cu(Allocate(MemoryKind::Pinned));
    cuMemAllocAsync ["_ptsz"] 11020, 3, Argument(2), Cu(Allocate(MemoryKind::Pooled));
    cuMemAllocFromPoolAsync ["_ptsz"] 11020, 4, Argument(3), Cu(Allocate(MemoryKind::Pooled));
    cuMemFree_v2 [] 3020, 1, Nothing, Cu(Cuda::Free);
    cuMemFreeHost [] 2000, 1, Nothing, Cu(Cuda::Free);
    cuMemFreeAsync ["_ptsz"] 11020, 2, Argument(1), Cu(FreeAsync);
    cuMemHostRegister [] 4000, 3, Nothing, Cu(Register);
    cuMemHostRegister_v2 [] 6050, 3, Nothing, Cu(Register);
    cuMemHostUnregister [] 4000, 1, Nothing, Cu(Cuda::Free);
    cuMemCreate [] 10020, 4, Nothing, Cu(Create);
    cuMemRetainAllocationHandle [] 11000, 2, Nothing, Cu(Retain);
    cuMemRelease [] 10020, 1, Nothing, Cu(Release);
    cuMemMap [] 10020, 5, Nothing, Cu(Cuda::Map);
    cuMemUnmap [] 10020, 2, Nothing, Cu(Unmap);

    cudaConfigureCall [] 0, 6, Nothing, Role::Legacy(Legacy::Configure);
    cudaSetupArgument [] 0, 3, Nothing, Plain;
    cudaLaunch ["_ptsz"] 0, 1, Nothing, Role::Legacy(Legacy::Launch);

    clGetPlatformIDs [] 0, 3, Nothing, Plain;
    clGetDeviceIDs [] 0, 5, Nothing, Plain;
    clCreateContext [] 0, 6, Nothing, Cl(OpenCl::CreateContext);
    clCreateContextFromType [] 0, 5, Nothing, Cl(OpenCl::CreateContext);
    clCreateCommandQueue [] 0, 4, Nothing, Cl(CreateQueue);
    clCreateCommandQueueWithProperties [] 0, 4, Nothing, Cl(CreateQueueWithProperties);
    clRetainCommandQueue [] 0, 1, Nothing, Cl(RetainQueue);
    clReleaseCommandQueue [] 0, 1, Nothing, Cl(ReleaseQueue);
    clGetCommandQueueInfo [] 0, 5, Nothing, Cl(QueueInfo);
    clGetEventProfilingInfo [] 0, 5, Nothing, Cl(ProfilingInfo);
    clFinish [] 0, 1, Argument(0), Cl(Finish);
    clWaitForEvents [] 0, 2, Nothing, Cl(WaitForEvents);
    clEnqueueNDRangeKernel [] 0, 9, Argument(0), enqueue(Kernel, Size::None);
    clEnqueueTask [] 0, 5, Argument(0), enqueue(Kernel, Size::None);
    clEnqueueNativeKernel [] 0, 10, Argument(0), enqueue(HostFunction, Size::None);
    clEnqueueReadBuffer [] 0, 9, Argument(0), enqueue(Copy(DtoH), Count(4, 1));
    clEnqueueWriteBuffer [] 0, 9, Argument(0), enqueue(Copy(HtoD), Count(4, 1));
    clEnqueueCopyBuffer [] 0, 9, Argument(0), enqueue(Copy(DtoD), Count(5, 1));
    clEnqueueReadBufferRect [] 0, 14, Argument(0), enqueue(Copy(DtoH), REGION);
    clEnqueueWriteBufferRect [] 0, 14, Argument(0), enqueue(Copy(HtoD), REGION);
    clEnqueueCopyBufferRect [] 0, 13, Argument(0), enqueue(Copy(DtoD), REGION);
    clEnqueueFillBuffer [] 0, 9, Argument(0), enqueue(Memset, Count(5, 1));
    clEnqueueReadImage [] 0, 11, Argument(0), enqueue(Copy(DtoH), Size::None);
    clEnqueueWriteImage [] 0, 11, Argument(0), enqueue(Copy(HtoD), Size::None);
    clEnqueueCopyImage [] 0, 9, Argument(0), enqueue(Copy(DtoD), Size::None);
    clEnqueueCopyImageToBuffer [] 0, 9, Argument(0), enqueue(Copy(DtoD), Size::None);
    clEnqueueCopyBufferToImage [] 0, 9, Argument(0), enqueue(Copy(DtoD), Size::None);
    clEnqueueFillImage [] 0, 8, Argument(0), enqueue(Memset, Size::None);
    clEnqueueMapBuffer [] 0, 10, Argument(0), Cl(OpenCl::Map(Count(5, 1)));
    clEnqueueMapImage [] 0, 12, Argument(0), Cl(OpenCl::Map(Size::None));
    clEnqueueUnmapMemObject [] 0, 6, Argument(0), enqueue(Other, Size::None);
    clEnqueueMigrateMemObjects [] 0, 7, Argument(0), enqueue(Copy(Unknown), Size::None);
    clEnqueueMarkerWithWaitList [] 0, 4, Argument(0), enqueue(Wait, Size::None);
    clEnqueueBarrierWithWaitList [] 0, 4, Argument(0), enqueue(Wait, Size::None);
    clEnqueueSVMMemcpy [] 0, 8, Argument(0), enqueue(Copy(Unknown), Count(4, 1));
    clEnqueueSVMMemFill [] 0, 8, Argument(0), enqueue(Memset, Count(4, 1));
    clEnqueueSVMMap [] 0, 8, Argument(0), enqueue(Other, Count(4, 1));
    clEnqueueSVMUnmap [] 0, 5, Argument(0), enqueue(Other, Size::None);
    clEnqueueSVMFree [] 0, 8, Argument(0), Cl(EnqueueSvmFree);
    clCreateBuffer [] 0, 5, Nothing, Cl(CreateBuffer(2));
    clCreateBufferWithProperties [] 0, 6, Nothing, Cl(CreateBuffer(3));
    clReleaseMemObject [] 0, 1, Nothing, Plain;
    clSVMAlloc [] 0, 4, Nothing, Cl(SvmAllocate);
    clSVMFree [] 0, 2, Nothing, Cl(SvmFree);

    _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE [] 0, 5, Nothing, Tensor;
    _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE [] 0, 4, Nothing, TensorFailure;
}
