// The library between compiled modules and NVIDIA's driver. It is loaded once and never unloaded, since results
// outlive their modules.
//
// It stands in for TVM's CUDA runtime, which needs libcudart, and whose pool hands memory that one stream still uses
// to another. Here memory is taken and given back in stream order, from a pool of the driver's if the GPU has pools.
//
// A thread calls cuda_enter, then modules and the other functions, then cuda_leave. Exported folders hold this
// library, so a change to what an exported function takes or means needs a new format in `runtime.manifest`.
#define _GNU_SOURCE
#include "cuda_support.h"

#include "cuda_tensors.h"

#define EXPORT(name) int __tvm_ffi_##name(void* self, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result)

// What kernels call.

int relay_ops_launch(RelayOpsImage* image, const char* name, void** kernel, int64_t* slots, int64_t count,
                     int64_t blocks, int64_t threads) {
  CHECK(in_call());
  CUkernel found = __atomic_load_n(kernel, __ATOMIC_ACQUIRE);
  if (!found) {  // A library and its kernels serve every GPU.
    pthread_mutex_lock(&lock);
    CUlibrary library = image->loaded;
    int status = !library && DRIVER(cuLibraryLoadData, &library, image->bytes, NULL, NULL, 0, NULL, NULL, 0);
    if (!status) image->loaded = library;
    pthread_mutex_unlock(&lock);
    CHECK(status || DRIVER(cuLibraryGetKernel, &found, library, name));
    __atomic_store_n(kernel, found, __ATOMIC_RELEASE);
  }
  void* arguments[count];
  for (int64_t place = 0; place < count; ++place) arguments[place] = slots + place;
  const int64_t most = call->gpu->max_blocks;
  for (slots[0] = 0; slots[0] < blocks; slots[0] += most) {
    unsigned grid = blocks - slots[0] < most ? blocks - slots[0] : most;
    CHECK(DRIVER(cuLaunchKernel, (CUfunction)found, grid, 1, 1, threads, 1, 1, 0, call->stream, arguments, NULL));
  }
  return 0;
}

void relay_ops_unload(RelayOpsImage* image) {
  if (!image->loaded || is_forked()) return;
  for (Gpu* gpu = gpus; gpu < gpus + MAX_GPUS; ++gpu) {
    if (gpu->context) wait_for_gpu(gpu);
  }
  driver.cuLibraryUnload(image->loaded);
}

void* relay_ops_take_scratch(int64_t bytes) {
  if (in_call()) return NULL;
  Scratch* scratch = malloc(sizeof *scratch);
  if (scratch ? allocate(&scratch->address, bytes) : fail("MemoryError", "out of memory")) return free(scratch), NULL;
  scratch->earlier = call->scratch;
  call->scratch = scratch;
  return (void*)scratch->address;
}

void relay_ops_drop_scratch(void* address) {
  Scratch** link = &call->scratch;
  while ((void*)(*link)->address != address) link = &(*link)->earlier;
  Scratch* scratch = *link;
  *link = scratch->earlier;
  release(call->gpu, scratch->address, call->stream);
  free(scratch);
}

// What programs and their callers call.

// (gpu) -> its compute capability, as 90 for sm_90.
EXPORT(cuda_arch) {
  CHECK(open_gpu_once(arguments[0].v_int64));
  *result = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = gpus[arguments[0].v_int64].arch};
  return 0;
}

// (gpu) -> its model's name.
EXPORT(cuda_name) {
  CUdevice device;
  char name[256];
  CHECK(open_gpu_once(arguments[0].v_int64) || DRIVER(cuDeviceGet, &device, arguments[0].v_int64));
  CHECK(DRIVER(cuDeviceGetName, name, sizeof name, device));
  return TVMFFIStringFromByteArray(&(TVMFFIByteArray){name, strlen(name)}, result);
}

// (gpu) -> the bytes that it has.
EXPORT(cuda_memory) {
  CHECK(open_gpu_once(arguments[0].v_int64));
  *result = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = gpus[arguments[0].v_int64].memory};
  return 0;
}

// (gpu, stream, owner): the owner, if it is an object, is kept while any tensor needs the stream.
EXPORT(cuda_enter) {
  CHECK(open_gpu_once(arguments[0].v_int64));
  Call* entered = malloc(sizeof *entered);
  if (!entered) return fail("MemoryError", "out of memory");
  TVMFFIObjectHandle owner = arguments[2].type_index >= kTVMFFIStaticObjectBegin ? arguments[2].v_obj : NULL;
  *entered = (Call){gpus + arguments[0].v_int64, (CUstream)arguments[1].v_int64, owner, NULL, call};
  if (DRIVER(cuCtxPushCurrent, entered->gpu->context)) return free(entered), -1;
  if (owner) TVMFFIObjectIncRef(owner);
  call = entered;
  return 0;
}

EXPORT(cuda_leave) {
  CHECK(in_call());
  while (call->scratch) relay_ops_drop_scratch((void*)call->scratch->address);  // of a kernel that failed
  Call left = *call;
  free(call);
  call = left.outer;
  if (left.stream_owner) TVMFFIObjectDecRef(left.stream_owner);
  // Any call may return an earlier fault. Here it would hide the call's own error, or throw from a C++ destructor.
  driver.cuCtxPopCurrent(&(CUcontext){NULL});
  return 0;
}

EXPORT(cuda_synchronize) { return in_call() || DRIVER(cuStreamSynchronize, call->stream) ? -1 : 0; }

// (shape, dtype) -> a tensor on the GPU.
EXPORT(cuda_empty) {
  CHECK(in_call());
  const TVMFFIShapeCell* shape = (const TVMFFIShapeCell*)(arguments[0].v_obj + 1);
  DLTensor like = {.ndim = shape->size, .dtype = arguments[1].v_dtype, .shape = (int64_t*)shape->data};
  return new_on_gpu(&like, 0, result);
}

// (tensor, bytes, shape, dtype) -> a contiguous view that starts that many bytes into the tensor.
EXPORT(cuda_view) {
  const TVMFFIShapeCell* shape = (const TVMFFIShapeCell*)(arguments[2].v_obj + 1);
  DLTensor view = *tensor_of(arguments);
  int64_t strides[shape->size + 1];
  view.data = start_of(&view) + arguments[1].v_int64;
  view.byte_offset = 0;
  view.ndim = shape->size;
  view.dtype = arguments[3].v_dtype;
  view.shape = (int64_t*)shape->data;
  view.strides = strides;
  make_contiguous(&view);
  return hand_out_view(arguments, &view, result);
}

// (tensor, gather) -> itself, or a copy if it is on the host, has strides or does not start where a kernel's vector
// may. `gather` is a function of a tensor with strides and of its copy, and may be left out if there are none.
EXPORT(cuda_on_device) {
  DLTensor* tensor = tensor_of(arguments);
  CHECK(in_call() || check_place(tensor));
  if (count > 1 && is_on_gpu(tensor) && !is_contiguous(tensor)) {
    TVMFFIAny ends[] = {arguments[0], {kTVMFFINone}}, nothing = {kTVMFFINone};
    CHECK(new_on_gpu(tensor, 0, ends + 1));
    if (TVMFFIFunctionCall(arguments[1].v_obj, ends, 2, &nothing)) return TVMFFIObjectDecRef(ends[1].v_obj), -1;
    *result = ends[1];
    return 0;
  }
  CHECK(check_usable(tensor));
  if (is_on_gpu(tensor) && (uintptr_t)start_of(tensor) % VECTOR_BYTES == 0) {
    return TVMFFIAnyViewToOwnedAny(arguments, result);
  }
  return new_on_gpu(tensor, 1, result);
}

// (tensor) -> itself, or a copy once the stream has computed it. The tensor of a branch not taken is None.
EXPORT(cuda_on_host) {
  DLTensor* tensor = tensor_of(arguments);
  if (!tensor || !is_on_gpu(tensor)) return TVMFFIAnyViewToOwnedAny(arguments, result);
  CHECK(in_call() || check_usable(tensor));
  Block* block = new_block(tensor, free_on_host);
  CHECK(!block);
  DLTensor* to = &block->managed.dl_tensor;
  to->device = (DLDevice){kDLCPU, 0};
  to->data = malloc(bytes_of(tensor) + 1);
  return hand_out(block, to->data ? copy(to, tensor) : fail("MemoryError", "out of memory"), result);
}

// (to, from), of which one or both are on the GPU. A copy to the host is complete on return.
EXPORT(cuda_copy) {
  DLTensor *to = tensor_of(arguments), *from = tensor_of(arguments + 1);
  CHECK(in_call() || check_usable(to) || check_usable(from));
  if (bytes_of(to) != bytes_of(from) || !(is_on_gpu(to) || is_on_gpu(from))) {
    return fail(INPUT_ERROR, "a copy takes two tensors of one size, of which one is on the GPU");
  }
  return copy(to, from);
}

// (tensor, stream) -> the same memory, for use on any stream. `stream` waits for what the call's stream has been given.
EXPORT(cuda_lend) {
  DLTensor* tensor = tensor_of(arguments);
  CHECK(in_call());
  CUevent ready;
  CHECK(DRIVER(cuEventCreate, &ready, CU_EVENT_DISABLE_TIMING));
  int status = DRIVER(cuEventRecord, ready, call->stream) ||
               DRIVER(cuStreamWaitEvent, (CUstream)arguments[1].v_int64, ready, 0);
  driver.cuEventDestroy(ready);
  Block* block = status ? NULL : new_block(tensor, end_loan);
  CHECK(!block);
  block->managed.dl_tensor.data = start_of(tensor);
  if (tensor->strides) memcpy(block->managed.dl_tensor.strides, tensor->strides, tensor->ndim * sizeof(int64_t));
  TVMFFIObjectIncRef(block->held = arguments[0].v_obj);
  return hand_out(block, 0, result);
}

// (tensor, axis, ...) -> a view with its axes in that order.
EXPORT(cuda_transposed) {
  DLTensor *tensor = tensor_of(arguments), view = *tensor;
  int64_t shape[count], strides[count];
  for (int place = 0; place < tensor->ndim; ++place) {
    shape[place] = tensor->shape[arguments[place + 1].v_int64];
    strides[place] = tensor->strides[arguments[place + 1].v_int64];
  }
  view.shape = shape;
  view.strides = strides;
  return hand_out_view(arguments, &view, result);
}

// (function, calls, argument, ...) -> the seconds that the stream spends on each of that many calls.
EXPORT(cuda_time) {
  CHECK(in_call());
  CUevent start = NULL, stop = NULL;
  int status = DRIVER(cuEventCreate, &start, CU_EVENT_DEFAULT) || DRIVER(cuEventCreate, &stop, CU_EVENT_DEFAULT);
  // The first call is not timed: it keeps the GPU busy while the next is launched.
  for (int64_t turn = -1; turn < arguments[1].v_int64 && !status; ++turn) {
    TVMFFIAny returned = {kTVMFFINone};
    status = (turn == 0 && DRIVER(cuEventRecord, start, call->stream)) ||
             TVMFFIFunctionCall(arguments[0].v_obj, (TVMFFIAny*)arguments + 2, count - 2, &returned);
    if (!status && returned.type_index >= kTVMFFIStaticObjectBegin) TVMFFIObjectDecRef(returned.v_obj);
  }
  float milliseconds = 0;
  status = status || DRIVER(cuEventRecord, stop, call->stream) || DRIVER(cuEventSynchronize, stop) ||
           DRIVER(elapsed, &milliseconds, start, stop);
  if (start) driver.cuEventDestroy(start);
  if (stop) driver.cuEventDestroy(stop);
  CHECK(status);
  *result = (TVMFFIAny){.type_index = kTVMFFIFloat, .v_float64 = milliseconds / 1e3 / arguments[1].v_int64};
  return 0;
}

// (module, name, calls, argument, ...): as cuda_time, for RPC, which can pass a module but not its function.
EXPORT(cuda_time_in) {
  static const char finder_name[] = "ffi.ModuleGetFunction";
  TVMFFIObjectHandle finder;
  CHECK(TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){finder_name, sizeof finder_name - 1}, &finder));
  TVMFFIAny query[] = {arguments[0], arguments[1], {kTVMFFIBool}}, timed[count - 1];
  memcpy(timed, arguments + 1, sizeof timed);
  timed[0] = (TVMFFIAny){kTVMFFINone};
  int status = TVMFFIFunctionCall(finder, query, 3, timed);
  TVMFFIObjectDecRef(finder);
  CHECK(status);
  if (timed[0].type_index != kTVMFFIFunction) return fail(GPU_ERROR, "the module lacks the function to time");
  status = __tvm_ffi_cuda_time(self, timed, count - 1, result);
  TVMFFIObjectDecRef(timed[0].v_obj);
  return status;
}
