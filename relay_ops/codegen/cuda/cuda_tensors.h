// Part of cuda_support.c: checking, making, copying and freeing tensors.
#pragma once

#include "cuda_driver.h"

// A tensor that we hand out: new memory, or a loan of `held`.
typedef struct {
  DLManagedTensorVersioned managed;
  Gpu* gpu;
  CUstream stream;
  TVMFFIObjectHandle held;
  int64_t dims[];
} Block;

static DLTensor* tensor_of(const TVMFFIAny* value) {
  if (value->type_index == kTVMFFITensor) return (DLTensor*)(value->v_obj + 1);
  return value->type_index == kTVMFFIDLTensorPtr ? value->v_ptr : NULL;
}

static char* start_of(const DLTensor* tensor) { return (char*)tensor->data + tensor->byte_offset; }

static int is_on_gpu(const DLTensor* tensor) {
  return tensor->device.device_type == kDLCUDA || tensor->device.device_type == kDLCUDAManaged;
}

static size_t bytes_of(const DLTensor* tensor) {
  size_t bytes = (tensor->dtype.bits * tensor->dtype.lanes + 7) / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= tensor->shape[axis];
  return bytes;
}

static int check_place(const DLTensor* tensor) {
  if (!tensor) return fail(INPUT_ERROR, "an argument is not a tensor");
  if (is_on_gpu(tensor) && tensor->device.device_id != call->gpu->number) {
    return fail(INPUT_ERROR, "a tensor is on GPU %d, but the model is on GPU %d", tensor->device.device_id,
                call->gpu->number);
  }
  if (!is_on_gpu(tensor) && tensor->device.device_type != kDLCPU && tensor->device.device_type != kDLCUDAHost) {
    return fail(INPUT_ERROR, "a tensor is neither on the CPU nor on a CUDA device");
  }
  return 0;
}

static int is_contiguous(const DLTensor* tensor) {
  int64_t size = 1;
  for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; size *= tensor->shape[axis--]) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != size && bytes_of(tensor)) return 0;
  }
  return 1;
}

static void make_contiguous(DLTensor* tensor) {
  int64_t size = 1;
  for (int axis = tensor->ndim - 1; axis >= 0; size *= tensor->shape[axis--]) tensor->strides[axis] = size;
}

static int check_usable(const DLTensor* tensor) {
  CHECK(check_place(tensor));
  return is_contiguous(tensor) ? 0 : fail(INPUT_ERROR, "a tensor is not contiguous");
}

static int allocate(CUdeviceptr* address, size_t bytes) {
  if (!bytes) bytes = 1;
  if (!call->gpu->pool) return DRIVER(cuMemAlloc, address, bytes);
  return DRIVER(cuMemAllocFromPoolAsync, address, bytes, call->gpu->pool, call->stream);
}

// After the work that `stream` has been given, with the GPU's context current.
static void release(const Gpu* gpu, CUdeviceptr address, CUstream stream) {
  if (gpu->pool) {
    driver.cuMemFreeAsync(address, stream);
  } else {
    driver.cuCtxSynchronize();  // cuMemFree may wait, but does not promise to.
    driver.cuMemFree(address);
  }
}

static void free_on_host(DLManagedTensorVersioned* managed) {
  free(managed->dl_tensor.data);
  free(managed);
}

// From any thread, at any time. Work that its own stream still has for the memory comes first.
static void free_on_gpu(DLManagedTensorVersioned* managed) {
  Block* block = (Block*)managed;
  if (managed->dl_tensor.data && !is_forked() && !driver.cuCtxPushCurrent(block->gpu->context)) {
    release(block->gpu, (CUdeviceptr)managed->dl_tensor.data, block->stream);
    driver.cuCtxPopCurrent(&(CUcontext){NULL});
  }
  if (block->held) TVMFFIObjectDecRef(block->held);
  free(block);
}

// Which streams used the loan is unknown, and they may be gone.
static void end_loan(DLManagedTensorVersioned* managed) {
  Block* block = (Block*)managed;
  if (!is_forked()) wait_for_gpu(block->gpu);
  TVMFFIObjectDecRef(block->held);
  free(block);
}

// A contiguous tensor of the type of `like`, with no data yet.
static Block* new_block(const DLTensor* like, void (*deleter)(DLManagedTensorVersioned*)) {
  Block* block = calloc(1, sizeof(Block) + 2 * like->ndim * sizeof(int64_t));
  if (!block) return fail("MemoryError", "out of memory"), NULL;
  block->managed.version = (DLPackVersion){DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  block->managed.deleter = deleter;
  block->gpu = call->gpu;
  DLTensor* tensor = &block->managed.dl_tensor;
  DLDevice device = {kDLCUDA, call->gpu->number};
  *tensor = (DLTensor){NULL, device, like->ndim, like->dtype, block->dims, block->dims + like->ndim};
  for (int axis = 0; axis < like->ndim; ++axis) tensor->shape[axis] = like->shape[axis];
  make_contiguous(tensor);
  return block;
}

// Returns the block if `status` is success, and else frees it.
static int hand_out(Block* block, int status, TVMFFIAny* result) {
  TVMFFIObjectHandle handle;
  if (status || TVMFFITensorFromDLPackVersioned(&block->managed, 0, 0, &handle)) {
    block->managed.deleter(&block->managed);
    return -1;
  }
  *result = (TVMFFIAny){.type_index = kTVMFFITensor, .v_obj = handle};
  return 0;
}

static int hand_out_view(const TVMFFIAny* base, const DLTensor* view, TVMFFIAny* result) {
  TVMFFIObjectHandle handle;
  CHECK(TVMFFITensorCreateUnsafeView(base->v_obj, view, &handle));
  *result = (TVMFFIAny){.type_index = kTVMFFITensor, .v_obj = handle};
  return 0;
}

static int copy(const DLTensor* to, const DLTensor* from) {
  size_t bytes = bytes_of(from);
  CUdeviceptr source = (CUdeviceptr)start_of(from), destination = (CUdeviceptr)start_of(to);
  if (!bytes) return 0;
  if (!is_on_gpu(to)) {
    CHECK(DRIVER(cuMemcpyDtoHAsync, start_of(to), source, bytes, call->stream));
    return DRIVER(cuStreamSynchronize, call->stream);
  }
  if (is_on_gpu(from)) return DRIVER(cuMemcpyDtoDAsync, destination, source, bytes, call->stream);
  CHECK(DRIVER(cuMemcpyHtoDAsync, destination, start_of(from), bytes, call->stream));
  // Ordinary memory has been read by now. Memory that the driver knows is pinned, and is read when the stream is ready.
  unsigned kind;
  int is_pinned = driver.cuPointerGetAttribute(&kind, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, source) == CUDA_SUCCESS;
  return is_pinned ? DRIVER(cuStreamSynchronize, call->stream) : 0;
}

static int new_on_gpu(const DLTensor* like, int is_copy, TVMFFIAny* result) {
  Block* block = new_block(like, free_on_gpu);
  CHECK(!block);
  // This handle means another stream in each thread. The default stream waits for all of those.
  block->stream = call->stream == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : call->stream;
  if ((block->held = call->stream_owner)) TVMFFIObjectIncRef(block->held);
  CUdeviceptr address = 0;
  int status = allocate(&address, bytes_of(like));
  block->managed.dl_tensor.data = status ? NULL : (void*)address;
  return hand_out(block, status || (is_copy && copy(&block->managed.dl_tensor, like)), result);
}
