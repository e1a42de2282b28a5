// Part of cuda_support.c: NVIDIA's driver, its GPUs, and the call that each thread is in.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tvm/ffi/c_api.h>
#include <unistd.h>

#define DRIVER_FUNCTIONS(X)                                                                                        \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetAttribute)                         \
  X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize)       \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) X(cuMemcpyHtoDAsync)    \
  X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuPointerGetAttribute) X(cuStreamSynchronize) X(cuStreamWaitEvent)   \
  X(cuEventCreate) X(cuEventRecord) X(cuEventSynchronize) X(cuEventDestroy) X(cuLibraryLoadData)                   \
  X(cuLibraryGetKernel) X(cuLibraryUnload) X(cuLaunchKernel) X(cuDriverGetVersion) X(cuDeviceGetName)                \
  X(cuMemAlloc) X(cuMemFree)
// cuda.h renames some functions to their latest versions, and the names that are looked up must follow.
#define SPELLED(name) #name
#define DECLARE(name) __typeof__(name)* name;
#define FIND(name) missing = (driver.name = dlsym(library, SPELLED(name))) ? missing : SPELLED(name);
#define CHECK(status) do { if (status) return -1; } while (0)
#define DRIVER(name, ...) report(driver.name(__VA_ARGS__), #name)

enum { MAX_GPUS = 64, VECTOR_BYTES = 16, IDLE_SHARE = 8 };
static const char INPUT_ERROR[] = "RelayOpsInputError", GPU_ERROR[] = "RelayOpsGpuError";

static struct {
  DRIVER_FUNCTIONS(DECLARE)
  CUresult (*elapsed)(float*, CUevent, CUevent);  // the first version, which drivers before 12.8 have too
} driver;
static pid_t driver_process;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
  CUcontext context;
  CUmemoryPool pool;  // NULL where the driver has none, as for some virtual GPUs
  int number, max_blocks, arch;
  size_t memory;
} Gpu;
static Gpu gpus[MAX_GPUS];

typedef struct Scratch {
  CUdeviceptr address;
  struct Scratch* earlier;
} Scratch;

typedef struct Call {
  Gpu* gpu;
  CUstream stream;
  TVMFFIObjectHandle stream_owner;
  Scratch* scratch;
  struct Call* outer;
} Call;
static __thread Call* call;

__attribute__((format(printf, 2, 3))) static int fail(const char* kind, const char* format, ...) {
  char message[512];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  TVMFFIErrorSetRaisedFromCStr(kind, message);
  return -1;
}

static int report(CUresult status, const char* name) {
  if (status == CUDA_SUCCESS) return 0;
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    return fail(INPUT_ERROR, "the GPU has too little free memory for inputs of these sizes");
  }
  const char* text = NULL;
  driver.cuGetErrorString(status, &text);
  int is_code = status == CUDA_ERROR_INVALID_IMAGE || status == CUDA_ERROR_NO_BINARY_FOR_GPU ||
                status == CUDA_ERROR_INVALID_SOURCE || status == CUDA_ERROR_INVALID_PTX ||
                status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  int version;
  if (is_code && !driver.cuDriverGetVersion(&version) && version / 10 < CUDA_VERSION / 10) {
    return fail(GPU_ERROR,
                "NVIDIA's driver is for CUDA %d.%d, and cannot load code that CUDA %d.%d built; update the driver, or "
                "build with a toolkit no newer than it",
                version / 1000, version % 1000 / 10, CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
  }
  return fail(GPU_ERROR, "the GPU's driver failed in %s, with error %d: %s", name, status, text ? text : "unknown");
}

static int in_call(void) { return call ? 0 : fail(GPU_ERROR, "code for a GPU was run outside cuda_enter"); }

static int load_driver(void) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return fail(GPU_ERROR, "there is no GPU: NVIDIA's driver, libcuda.so.1, is not installed");
  const char* missing = NULL;
  DRIVER_FUNCTIONS(FIND)
  driver.elapsed = dlsym(library, "cuEventElapsedTime");
  if (missing) return fail(GPU_ERROR, "NVIDIA's driver lacks %s; install one for CUDA 12 or later", missing);
  CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) return fail(GPU_ERROR, "there is no GPU: NVIDIA's driver shows none");
  CHECK(report(started, "cuInit"));
  driver_process = getpid();
  return 0;
}

static int create_pool(Gpu* gpu) {
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = gpu->number;
  // By default the pool would return all its idle memory at each synchronisation, and map it again in the next call.
  cuuint64_t kept = gpu->memory / IDLE_SHARE;
  CHECK(DRIVER(cuCtxPushCurrent, gpu->context));
  int status = DRIVER(cuMemPoolCreate, &gpu->pool, &properties) ||
               DRIVER(cuMemPoolSetAttribute, gpu->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  driver.cuCtxPopCurrent(&(CUcontext){NULL});
  return status;
}

static int open_gpu(int64_t number) {
  if (!driver_process) CHECK(load_driver());
  if (number >= 0 && number < MAX_GPUS && gpus[number].context) return 0;
  int present;
  CHECK(DRIVER(cuDeviceGetCount, &present));
  if (number < 0 || number >= present || number >= MAX_GPUS) {
    return fail(GPU_ERROR, "there is no GPU %ld: this process sees %d", (long)number, present);
  }
  Gpu opened = {.number = (int)number};
  CUdevice device;
  int major, minor, has_pools;
  CHECK(DRIVER(cuDeviceGet, &device, opened.number));
  CHECK(DRIVER(cuDeviceTotalMem, &opened.memory, device));
  CHECK(DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  CHECK(DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  opened.arch = 10 * major + minor;
  CHECK(DRIVER(cuDeviceGetAttribute, &opened.max_blocks, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, device));
  CHECK(DRIVER(cuDevicePrimaryCtxRetain, &opened.context, device));  // the one that PyTorch and CuPy use
  CHECK(DRIVER(cuDeviceGetAttribute, &has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device));
  CHECK(has_pools && create_pool(&opened));
  gpus[number] = opened;
  return 0;
}

static int is_forked(void) { return driver_process && driver_process != getpid(); }

static int open_gpu_once(int64_t number) {
  if (is_forked()) return fail(GPU_ERROR, "a forked process cannot use its parent's GPU; start it with spawn");
  pthread_mutex_lock(&lock);
  int status = open_gpu(number);
  pthread_mutex_unlock(&lock);
  return status;
}

static void wait_for_gpu(Gpu* gpu) {
  if (driver.cuCtxPushCurrent(gpu->context)) return;
  driver.cuCtxSynchronize();
  driver.cuCtxPopCurrent(&(CUcontext){NULL});
}
