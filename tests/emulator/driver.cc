// A stand-in for NVIDIA's driver, libcuda.so.1, whose launches run emulated kernels.
//
// It is as strict as a GPU may be: the host cannot read its addresses, no stream waits for another unless told to,
// and a stream runs nothing until someone waits for it. A fault is returned by the next wait.
#include <cuda.h>
#include <dlfcn.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "blocks.h"

extern "C" {
// Tests read and set these.
struct {
  long gpus = 2, gpus_with_pools = 2;  // The rest have only plain allocation.
  long arch = 90, memory = 16L << 30, max_blocks = 0x7fffffff;
  long edge_blocks = 0;  // if not 0, a launch runs only this many blocks at each end of its grid
  long version = CUDA_VERSION, start_error = 0;
  long launches, uploads, downloads, waits, allocated, last_stream;
} emulator_state;
}

namespace {

auto& state = emulator_state;
const CUdeviceptr kDeviceBit = 1UL << 60;  // No process has such an address.
const long kMostPoisoned = 64 << 20;
const unsigned kFatbinMagic = 0xBA55ED50;
const int kTinyGrid = 3;  // all that the second GPU says it takes, so that small tensors need several launches

struct Allocation {
  long bytes;
  bool pooled, freed;
};
struct Queue {
  std::deque<std::function<void()>> waiting;
  long done = 0, blocks = 0;
};
struct Event {
  CUstream stream;
  long count, blocks;
};

std::recursive_mutex lock;
// Never destroyed, as tensors may be freed while the process ends.
auto& allocations = *new std::map<CUdeviceptr, Allocation>;
auto& queues = *new std::map<CUstream, Queue>;
thread_local int contexts;
thread_local std::string last_fault;

#define IN_CONTEXT                                      \
  std::lock_guard<std::recursive_mutex> guard(lock);    \
  if (!contexts) return CUDA_ERROR_INVALID_CONTEXT

Queue& queue_of(CUstream stream) { return queues[stream ? stream : CU_STREAM_LEGACY]; }

Event end_of(CUstream stream) {
  Queue& queue = queue_of(stream);
  return {stream, queue.done + (long)queue.waiting.size(), queue.blocks};
}

void run_until(Event event) {
  for (Queue& queue = queue_of(event.stream); queue.done < event.count; ++queue.done) {
    queue.waiting.front()();
    queue.waiting.pop_front();
  }
}

CUresult enqueue(CUstream stream, std::function<void()> work) {
  queue_of(stream).waiting.push_back(work);
  return CUDA_SUCCESS;
}

CUresult wait_for(Event event) {
  ++state.waits;
  run_until(event);
  if (fault.empty()) return CUDA_SUCCESS;
  last_fault = fault;
  fault.clear();
  return CUDA_ERROR_ILLEGAL_ADDRESS;
}

// The live allocation around `address`, or an empty region.
Region region_of(CUdeviceptr address) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin() || address > (--found)->first + found->second.bytes) {
    return {nullptr, 0, 0, "pointer that is not to the GPU's memory"};
  }
  if (found->second.freed) return {nullptr, 0, 0, "freed memory"};
  long low = found->first - address;
  return {(char*)(address ^ kDeviceBit), low, low + found->second.bytes, "global memory"};
}

void copy(CUdeviceptr to, CUdeviceptr from, long bytes) {
  for (CUdeviceptr end : {to, from}) {
    Region region = region_of(end);
    if (end & kDeviceBit && region.high < bytes) return report("a copy runs out of bounds of its %s", region.kind);
  }
  memcpy((char*)(to & ~kDeviceBit), (char*)(from & ~kDeviceBit), bytes);
}

void run_grid(const Kernel* kernel, std::vector<long> slots, long blocks, int threads) {
  std::vector<Region> regions(slots.size());
  std::vector<void*> arguments;
  for (size_t place = 0; place < slots.size(); ++place) {
    regions[place] = region_of(slots[place]);
    arguments.push_back(kernel->signature[place] == 'p' ? (void*)&regions[place] : &slots[place]);
  }
  // Backwards, so that a block that writes past its own part spoils the result.
  for (long block = blocks - 1; block >= 0 && fault.empty(); --block) {
    if (state.edge_blocks && block < blocks - state.edge_blocks) block = std::min(block, state.edge_blocks - 1);
    run_block(kernel, arguments.data(), block, threads);
  }
}

void unmap(CUdeviceptr address) {
  Allocation& allocation = allocations[address];
  if (allocation.freed) report("memory is freed twice");
  allocation.freed = true;
  mmap((void*)(address ^ kDeviceBit), allocation.bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

}  // namespace

CUresult cuInit(unsigned) { return state.gpus ? CUresult(state.start_error) : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int* version) { return *version = state.version, CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == CUDA_ERROR_ILLEGAL_ADDRESS ? last_fault.c_str() : "the emulated driver refuses the call";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) { return *count = state.gpus, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int number) { return *device = number, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return snprintf(name, size, "Emulated GPU"), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = state.memory, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = state.arch / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = state.arch % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = device < state.gpus_with_pools, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return *value = device ? kTinyGrid : state.max_blocks, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = (CUcontext)&state, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return context ? ++contexts, CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
CUresult cuCtxPopCurrent(CUcontext*) { return contexts ? --contexts, CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuCtxSynchronize() {
  IN_CONTEXT;
  for (auto& entry : queues) run_until(end_of(entry.first));
  return CUDA_SUCCESS;  // A fault stays for a wait whose caller reports it.
}

CUresult cuStreamSynchronize(CUstream stream) {
  IN_CONTEXT;
  return wait_for(end_of(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  if (properties->location.id >= state.gpus_with_pools) return CUDA_ERROR_NOT_SUPPORTED;
  return *pool = (CUmemoryPool)&state, CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }

// Addresses are never reused, so that a late use finds them freed.
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  IN_CONTEXT;
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > size_t(state.memory - state.allocated)) return CUDA_ERROR_OUT_OF_MEMORY;
  void* memory = mmap(0, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  if (bytes <= kMostPoisoned) memset(memory, kPoison, bytes);
  *address = (CUdeviceptr)memory | kDeviceBit;
  allocations[*address] = {(long)bytes, false, false};
  state.allocated += bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream) {
  IN_CONTEXT;
  CUresult status = pool ? cuMemAlloc(address, bytes) : CUDA_ERROR_INVALID_VALUE;
  if (status == CUDA_SUCCESS) allocations[*address].pooled = true;
  return status;
}

// It waits for no stream.
CUresult cuMemFree(CUdeviceptr address) {
  IN_CONTEXT;
  if (!allocations.count(address)) return CUDA_ERROR_INVALID_VALUE;
  state.allocated -= allocations[address].bytes;
  return unmap(address), CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  IN_CONTEXT;
  if (!allocations.count(address)) return CUDA_ERROR_INVALID_VALUE;
  if (!allocations[address].pooled) return CUDA_ERROR_NOT_SUPPORTED;
  state.allocated -= allocations[address].bytes;
  return enqueue(stream, [address] { unmap(address); });
}

CUresult cuPointerGetAttribute(void*, CUpointer_attribute, CUdeviceptr) { return CUDA_ERROR_INVALID_VALUE; }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  ++state.uploads;
  auto staged = std::make_shared<std::string>((const char*)from, bytes);
  return enqueue(stream, [=] { copy(to, (CUdeviceptr)staged->data(), bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  ++state.downloads;
  return enqueue(stream, [=] { copy((CUdeviceptr)to, from, bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  return enqueue(stream, [=] { copy(to, from, bytes); });
}

CUresult cuEventCreate(CUevent* event, unsigned) { return *event = (CUevent) new Event(), CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return delete (Event*)event, CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  IN_CONTEXT;
  return *(Event*)event = end_of(stream), CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  IN_CONTEXT;
  return wait_for(*(Event*)event);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  IN_CONTEXT;
  return enqueue(stream, [awaited = *(Event*)event] { run_until(awaited); });
}

// Made-up times, by which a tuner can tell candidates apart: each thing that the stream did, and each block it ran.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop) {
  const Event &from = *(Event*)start, &to = *(Event*)stop;
  return *milliseconds = 4 * (to.count - from.count) + 0.25f * (to.blocks - from.blocks), CUDA_SUCCESS;
}

// An image is nvcc's own fatbin, or the emulated nvcc's, which holds only names. Either way a kernel that it names
// runs as the emulated nvcc compiled it.
CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*,
                           void**, unsigned) {
  struct Header {
    unsigned magic;
    unsigned short version, size;
    unsigned long rest;
  };
  const Header* header = (const Header*)image;
  if (header->magic != kFatbinMagic || state.version / 1000 < CUDA_VERSION / 1000) return CUDA_ERROR_INVALID_IMAGE;
  return *library = (CUlibrary) new std::string((const char*)image, header->size + header->rest), CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) { return delete (std::string*)library, CUDA_SUCCESS; }

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  if (((std::string*)library)->find(name) == std::string::npos) return CUDA_ERROR_NOT_FOUND;
  void* code = dlopen((std::string(KERNELS "/") + name).c_str(), RTLD_NOW);
  if (!code) return fprintf(stderr, "%s\n", dlerror()), CUDA_ERROR_NOT_FOUND;
  return *kernel = (CUkernel)dlsym(code, name), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void** arguments, void**) {
  IN_CONTEXT;
  const Kernel* kernel = (const Kernel*)function;
  bool is_flat = blocks_y * blocks_z * threads_y * threads_z == 1 && !shared_bytes;
  bool fits = blocks <= state.max_blocks && (int)threads <= std::min(kernel->threads, kMaxThreads);
  if (!is_flat || !fits || !blocks || !threads) return CUDA_ERROR_INVALID_VALUE;
  ++state.launches;
  queue_of(stream).blocks += blocks;
  state.last_stream = (long)stream;
  std::vector<long> slots;
  for (size_t place = 0; kernel->signature[place]; ++place) slots.push_back(*(long*)arguments[place]);
  return enqueue(stream, [=] { run_grid(kernel, slots, blocks, threads); });
}
