// Calling TVM's runtime, which is found in the process or else loaded from a folder. So nothing has to link to it.

typedef TVMFFIAny Value;

typedef struct Tvm {
  __typeof__(TVMFFIFunctionGetGlobal)* get_global;
  __typeof__(TVMFFIFunctionCall)* call;
  __typeof__(TVMFFIObjectDecRef)* release;
  __typeof__(TVMFFIErrorMoveFromRaised)* take_error;
  __typeof__(TVMFFITensorFromDLPack)* tensor_from;
  __typeof__(TVMFFIDataTypeFromString)* dtype_from;
} Tvm;

// It is set once, while `loading` is held.
PRIVATE Tvm tvm_api;
PRIVATE pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

// A second copy of either library would abort the process. Compiled modules need their symbols, so they are global.
PRIVATE void* tvm_library(Scope* scope, const Folder* folder, const char* name) {
  void* library = scope->error ? NULL : dlopen(name, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  if (library) return library;
  const char* path = checked_copy(scope, read_checked(scope, folder, text(scope, "lib/%s", name)));
  if (!scope->error && !(library = dlopen(path, RTLD_NOW | RTLD_GLOBAL))) {
    fail(scope, RELAY_OPS_BAD_FOLDER, "TVM's runtime cannot be loaded: %s", dlerror());
  }
  return library;
}

PRIVATE void find_symbol(Scope* scope, void* library, const char* name, void* function) {
  void* found = scope->error ? NULL : dlsym(library, name);
  if (!found) fail(scope, RELAY_OPS_BAD_FOLDER, "the TVM in this process has no %s", name);
  memcpy(function, &found, sizeof found);
}

PRIVATE void load_tvm(Scope* scope, const Folder* folder) {
  if (tvm_api.call) return;
  Tvm found;
  void* library = tvm_library(scope, folder, "libtvm_ffi.so");
  tvm_library(scope, folder, "libtvm_runtime.so");
  find_symbol(scope, library, "TVMFFIFunctionGetGlobal", &found.get_global);
  find_symbol(scope, library, "TVMFFIFunctionCall", &found.call);
  find_symbol(scope, library, "TVMFFIObjectDecRef", &found.release);
  find_symbol(scope, library, "TVMFFIErrorMoveFromRaised", &found.take_error);
  find_symbol(scope, library, "TVMFFITensorFromDLPack", &found.tensor_from);
  find_symbol(scope, library, "TVMFFIDataTypeFromString", &found.dtype_from);
  if (!scope->error) tvm_api = found;
}

PRIVATE Value value_of(int32_t type_index, int64_t bits) {
  Value value;
  memset(&value, 0, sizeof value);
  value.type_index = type_index;
  value.v_int64 = bits;
  return value;
}

PRIVATE Value no_value(void) { return value_of(kTVMFFINone, 0); }
PRIVATE Value integer(int64_t number) { return value_of(kTVMFFIInt, number); }
PRIVATE Value string(const char* characters) { return value_of(kTVMFFIRawStr, (intptr_t)characters); }

PRIVATE void release_object(void* object) { tvm_api.release(object); }

PRIVATE Value held_object(Scope* scope, void* object) {
  if (!hold(scope, object, release_object)) return no_value();
  return value_of(((TVMFFIObject*)object)->type_index, (intptr_t)object);
}

// What an object holds after its header.
#define CELL(Type, object) ((Type*)((TVMFFIObject*)(object) + 1))

PRIVATE bool contains(TVMFFIByteArray bytes, const char* part) {
  return memmem(bytes.data, bytes.size, part, strlen(part)) != NULL;
}

// Whether a function of TVM's returned 0. If not, what it raised is the scope's error.
PRIVATE bool succeeded(Scope* scope, int status) {
  if (!status) return true;
  void* raised = NULL;
  tvm_api.take_error(&raised);
  if (raised) {
    const TVMFFIErrorCell* error = CELL(TVMFFIErrorCell, raised);
    int kind = contains(error->kind, "RelayOpsInputError") ? RELAY_OPS_BAD_INPUT
               : contains(error->kind, "RelayOpsGpuError") ? RELAY_OPS_GPU_FAILED
                                                           : RELAY_OPS_FAILED;
    if (kind == RELAY_OPS_FAILED && (contains(error->kind, "MemoryError") || contains(error->message, "bad_alloc"))) {
      fail(scope, RELAY_OPS_NO_MEMORY, "%s", no_memory.message);
    }
    fail(scope, kind, "%.*s", (int)error->message.size, error->message.data);
    release_object(raised);
  }
  fail(scope, RELAY_OPS_FAILED, "TVM failed, and gave no reason");
  return false;
}

PRIVATE Value call(Scope* scope, Value function, Value* arguments, size_t count) {
  Value result = no_value();
  if (scope->error || !succeeded(scope, tvm_api.call(function.v_obj, arguments, (int32_t)count, &result)))
    return result;
  return result.type_index >= kTVMFFIStaticObjectBegin ? held_object(scope, result.v_obj) : result;
}

PRIVATE Value global(Scope* scope, const char* name) {
  TVMFFIByteArray bytes = {name, strlen(name)};
  void* function = NULL;
  if (!scope->error && succeeded(scope, tvm_api.get_global(&bytes, &function)) && !function) {
    fail(scope, RELAY_OPS_BAD_FOLDER, "the TVM in this process has no %s", name);
  }
  return held_object(scope, function);
}

PRIVATE Value function_in(Scope* scope, Value module, const char* name) {
  Value arguments[] = {module, string(name), value_of(kTVMFFIBool, 0)};
  Value function = call(scope, global(scope, "ffi.ModuleGetFunction"), arguments, 3);
  if (function.type_index != kTVMFFIFunction) fail(scope, RELAY_OPS_BAD_FOLDER, "the compiled code has no %s", name);
  return function;
}

PRIVATE Value item_of(Scope* scope, Value array, size_t place) {
  Value arguments[] = {array, integer((int64_t)place)};
  return call(scope, global(scope, "ffi.ArrayGetItem"), arguments, 2);
}

PRIVATE DLDataType dtype_named(Scope* scope, const char* name) {
  TVMFFIByteArray bytes = {name, strlen(name)};
  DLDataType dtype = {0, 0, 0};
  if (!scope->error) succeeded(scope, tvm_api.dtype_from(&bytes, &dtype));
  return dtype;
}

PRIVATE void free_borrowed(DLManagedTensor* tensor) { free(tensor); }

// Over the data of `tensor`, which is on GPU number `device` if on any. TVM may keep it for longer than the scope does.
PRIVATE Value borrowed(Scope* scope, const relay_ops_tensor* tensor, int device) {
  DLDataType dtype = dtype_named(scope, tensor->dtype);
  if (scope->error) return no_value();
  DLManagedTensor* managed = (DLManagedTensor*)calloc(1, sizeof *managed + tensor->rank * sizeof(int64_t));
  void* object = NULL;
  if (managed) {
    managed->deleter = free_borrowed;
    managed->dl_tensor.data = tensor->data ? tensor->data : managed;  // It has no elements.
    managed->dl_tensor.device.device_type = tensor->on_gpu ? kDLCUDA : kDLCPU;
    managed->dl_tensor.device.device_id = tensor->on_gpu ? device : 0;
    managed->dl_tensor.ndim = tensor->rank;
    managed->dl_tensor.dtype = dtype;
    managed->dl_tensor.shape = (int64_t*)(managed + 1);
    for (int axis = 0; axis < tensor->rank; ++axis) managed->dl_tensor.shape[axis] = tensor->shape[axis];
    if (!succeeded(scope, tvm_api.tensor_from(managed, 0, 0, &object))) free(managed);
  }
  return held_object(scope, object);
}

// Or -1, if a dim is negative or they are too many to count.
PRIVATE int64_t bytes_in(Scope* scope, const relay_ops_tensor* tensor) {
  int64_t bytes = dtype_named(scope, tensor->dtype).bits / 8;
  for (int axis = 0; axis < tensor->rank; ++axis) {
    if (tensor->shape[axis] < 0 || __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes)) return -1;
  }
  return bytes;
}
