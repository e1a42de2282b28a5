// Loading a model: the choice of a target, its code and its weights, and what it takes and gives.

typedef struct Model {
  relay_ops_model shown;
  Scope scope;  // which holds the model itself too
  relay_ops_options options;
  Value gpu;  // the module of the support library, if the target is a GPU
  Value new_machine, weights, empty_pool;
  // A model that draws random numbers takes their state after the inputs that are shown.
  bool draws;
  bool has_shapes;  // and `main_out`
  // These two change, atomically. The second is a hash of the last call's dims if that was large, and else 0.
  uint64_t calls, last_large;
} Model;

enum { kDefaultStream = 1, kMaxThreads = 1024 };

PRIVATE bool is_on_gpu(const Model* model) { return model->gpu.type_index != kTVMFFINone; }

PRIVATE Value gpu_call(Scope* scope, const Model* model, const char* name, Value* arguments, size_t count) {
  return call(scope, function_in(scope, model->gpu, name), arguments, count);
}

// Until the function that this returns is called, this thread's work goes to the stream.
PRIVATE Value enter_gpu(Scope* scope, const Model* model, void* stream) {
  if (!is_on_gpu(model)) return no_value();
  Value leave = function_in(scope, model->gpu, "cuda_leave");
  Value arguments[] = {integer(model->options.device), integer(stream ? (intptr_t)stream : (intptr_t)kDefaultStream),
                       no_value()};
  gpu_call(scope, model, "cuda_enter", arguments, 3);
  return scope->error ? no_value() : leave;
}

// Also after an error.
PRIVATE void call_regardless(Value function) {
  Scope scope = {NULL, NULL};
  if (function.type_index != kTVMFFINone) call(&scope, function, NULL, 0);
  free_error(close_scope(scope));
}

// It belongs to `owner`, and the rest to `scope`.
PRIVATE Value load_module(Scope* scope, Scope* owner, Bytes code) {
  Value arguments[] = {string(checked_copy(scope, code)), string("so")};
  Value load = global(scope, "ffi.Module.load_from_file.so");
  return scope->error ? no_value() : call(owner, load, arguments, 2);
}

typedef struct Support {
  struct Support* next;
  const char* name;
  Value module;
} Support;

// Modules link to the first copy of a name that was loaded, so all must use that one. It is kept for good.
PRIVATE Support* supports;
PRIVATE Scope lasting;

PRIVATE Value load_support(Scope* scope, const Folder* folder, const char* name) {
  Bytes code = read_checked(scope, folder, name);
  for (Support* known = supports; known; known = known->next) {
    if (!strcmp(known->name, name)) return known->module;
  }
  if (scope->error) return no_value();
  Support loaded = {supports, text(&lasting, "%s", name), load_module(scope, &lasting, code)};
  Support* kept = scope->error ? NULL : NEW(&lasting, Support, 1);
  if (kept) *(supports = kept) = loaded;
  take_error(scope, &lasting);
  return loaded.module;
}

// With a space at each end.
PRIVATE const char* cpu_flags(Scope* scope) {
  FILE* file = fopen("/proc/cpuinfo", "re");
  char* line = NULL;
  size_t room = 0;
  bool is_found = false;
  while (file && !is_found && getline(&line, &room, file) > 0) is_found = !strncmp(line, "flags", 5);
  const char* flags = is_found ? text(scope, " %.*s ", (int)strcspn(line, "\n"), line) : "";
  free(line);
  if (file) fclose(file);
  return flags;
}

// Why the target's code cannot run here, or NULL.
PRIVATE const char* obstacle(Scope* scope, const Folder* folder, Model* model, const Json* target) {
  const char *name = text_at(target, "name"), *missing = "";
  if (member(target, "cuda_arch")) {
    Value device = integer(model->options.device);
    model->gpu = load_support(scope, folder, text_at(target, "support"));
    long long arch = gpu_call(scope, model, "cuda_arch", &device, 1).v_int64;
    if (number_at(target, "cuda_arch") <= arch) return NULL;
    return text(scope, "code for %s cannot run on the GPU, which is sm_%lld", name, arch);
  }
  if (model->options.device) {
    fail(scope, RELAY_OPS_BAD_INPUT, "device is %d, but the only CPU device is 0", model->options.device);
  }
  const char* flags = cpu_flags(scope);
  EACH(flag, member(target, "cpu_flags")) {
    if (!flag->text || strstr(flags, text(scope, " %s ", flag->text))) continue;
    missing = text(scope, "%s%s%s", missing, *missing ? ", " : "", flag->text);
  }
  return *missing ? text(scope, "code for %s cannot run on this CPU, which lacks %s", name, missing) : NULL;
}

PRIVATE const Json* choose_target(Scope* scope, const Folder* folder, Model* model, const char* wanted) {
  struct utsname system;
  const char* machine = text_at(folder->manifest, "machine");
  if (!uname(&system) && strcmp(machine, system.machine)) {
    fail(scope, RELAY_OPS_BAD_FOLDER, "%s holds code for %s, and this machine is %s", folder->path, machine,
         system.machine);
  }
  const char* reason = text(scope, "%s has no code for target '%s'", folder->path, wanted);
  EACH(target, member(folder->manifest, "targets")) {
    const char* kind = member(target, "cuda_arch") ? "cuda" : "cpu";
    if (!*wanted) wanted = kind;
    if (strcmp(wanted, kind) && strcmp(wanted, text_at(target, "name"))) continue;
    if (!(reason = obstacle(scope, folder, model, target))) return target;
  }
  fail(scope, RELAY_OPS_BAD_FOLDER, "%s", reason);
  return NULL;
}

PRIVATE int default_threads(void) {
  const char* setting = getenv("TVM_NUM_THREADS");
  long threads = setting ? strtol(setting, NULL, 10) : 0;
  cpu_set_t allowed;
  if (threads <= 0) threads = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
  return threads < kMaxThreads ? (int)threads : (int)kMaxThreads;
}

// The modules of formats 1 and 2 launch on TVM's thread pool and not on ours. By default it has half of the cores,
// pins its workers and the caller to them, and spins for 0.2 s when idle.
PRIVATE void configure_tvm_pool(Scope* scope, Bytes code) {
  TVMFFIByteArray bytes = {code.data, code.size};
  if (scope->error || !contains(bytes, "__TVMBackendParallelLaunch")) return;
  setenv("TVM_NUM_THREADS", text(scope, "%d", default_threads()), 0);
  setenv("TVM_BIND_THREADS", "0", 0);
  setenv("TVM_THREAD_POOL_SPIN_COUNT", "3000", 0);
}

// As the manifest describes it.
PRIVATE relay_ops_tensor described(Scope* scope, const Json* record, const char* name) {
  const Json* dims = member(record, "shape");
  int64_t* shape = NEW(scope, int64_t, dims ? dims->count : 0);
  relay_ops_tensor tensor = {text(scope, "%s", name), text(scope, "%s", text_at(record, "dtype")), 0, shape, NULL, 0};
  EACH(dim, shape ? dims : NULL) shape[tensor.rank++] = dim->kind == '0' ? dim->number : -1;
  return tensor;
}

// On a GPU they are uploaded, and the host's copy goes with `scope`.
PRIVATE void load_weights(Scope* scope, const Folder* folder, Model* model, const Json* target) {
  // Before format 3, all targets took the same weights.
  const Json *shared = member(folder->manifest, "weights"), *own = member(target, "weights");
  const Json* records = shared ? shared : member(own, "tensors");
  const char* file = shared ? "weights.bin" : text_at(own, "file");
  Value* weights = NEW(scope, Value, records ? records->count : 0);
  if (scope->error) return;
  Bytes bytes = read_checked(is_on_gpu(model) ? scope : &model->scope, folder, file);
  take_error(scope, &model->scope);
  Value leave = enter_gpu(scope, model, NULL);
  size_t count = 0;
  EACH(record, records) {
    relay_ops_tensor tensor = described(scope, record, "");
    uint64_t offset = number_at(record, "offset"), size = bytes_in(scope, &tensor);
    if (offset > bytes.size || size > bytes.size - offset) {
      fail(scope, RELAY_OPS_BAD_FOLDER, "%s/%s is damaged: it is shorter than its tensors", folder->path, file);
    }
    if (scope->error) break;
    tensor.data = bytes.data + offset;
    Value weight = borrowed(scope, &tensor, 0);
    if (is_on_gpu(model)) {
      Value arguments[] = {gpu_call(scope, model, "cuda_on_device", &weight, 1), integer(kDefaultStream)};
      weight = gpu_call(scope, model, "cuda_lend", arguments, 2);
    }
    weights[count++] = weight;
  }
  if (is_on_gpu(model)) gpu_call(scope, model, "cuda_synchronize", NULL, 0);
  call_regardless(leave);
  Value array = global(scope, "ffi.Array");
  if (!scope->error) model->weights = call(&model->scope, array, weights, count);
}

// Tuples are flattened. With no `tensors`, they are only counted. It gives the number that there then are.
PRIVATE size_t list_outputs(Scope* scope, const Json* type, relay_ops_tensor* tensors, size_t count) {
  if (!type) return count;
  if (type->kind != '[') {
    if (tensors) tensors[count] = described(scope, type, text(scope, "output_%zu", count));
    return count + 1;
  }
  EACH(field, type) count = list_outputs(scope, field, tensors, count);
  return count;
}

PRIVATE void describe(Model* model, const Json* manifest, const Json* target) {
  Scope* scope = &model->scope;
  relay_ops_model* shown = &model->shown;
  const Json *inputs = member(manifest, "inputs"), *names = member(manifest, "output_names");
  const Json *outputs = member(manifest, "outputs"), *metadata = member(manifest, "metadata");
  shown->target = text(scope, "%s", text_at(target, "name"));
  shown->output_count = list_outputs(scope, outputs, NULL, 0);
  relay_ops_tensor* taken = NEW(scope, relay_ops_tensor, inputs ? inputs->count : 0);
  relay_ops_tensor* given = NEW(scope, relay_ops_tensor, shown->output_count);
  relay_ops_pair* pairs = NEW(scope, relay_ops_pair, metadata ? metadata->count : 0);
  if (scope->error) return;
  shown->inputs = taken;
  shown->outputs = given;
  shown->metadata = pairs;
  EACH(input, inputs) {
    taken[shown->input_count] = described(scope, input, text_at(input, "name"));
    model->draws = !input->next && !strcmp(text_at(input, "name"), "_random_state");
    shown->input_count += !model->draws;
  }
  list_outputs(scope, outputs, given, 0);
  model->has_shapes = names && names->count == shown->output_count;
  EACH(name, model->has_shapes ? names : NULL) {
    given->name = text(scope, "%s", name->text ? name->text : "");
    ++given;
  }
  EACH(pair, metadata) {
    if (!pair->key || !pair->text) continue;
    pairs[shown->metadata_count].key = text(scope, "%s", pair->key);
    pairs[shown->metadata_count++].value = text(scope, "%s", pair->text);
  }
}

// Errors end up in `scope`, which also holds what is needed only meanwhile.
PRIVATE void load_model(Scope* scope, const char* path, Model* model) {
  relay_ops_options* options = &model->options;
  if (options->threads < 0 || options->threads > kMaxThreads || options->device < 0 || options->memory_limit < 0) {
    fail(scope, RELAY_OPS_BAD_INPUT, "no option may be negative, and threads is at most %d", kMaxThreads);
  }
  Folder folder = open_folder(scope, path);
  pthread_mutex_lock(&loading);
  load_tvm(scope, &folder);
  const Json* target = choose_target(scope, &folder, model, options->target ? options->target : "");
  pthread_mutex_unlock(&loading);
  Bytes code = read_checked(scope, &folder, text_at(target, "module"));
  configure_tvm_pool(scope, code);
  Value module = load_module(scope, &model->scope, code), device = integer(options->device);
  if (!options->threads) options->threads = default_threads();
  if (!options->memory_limit) {
    options->memory_limit = is_on_gpu(model) ? gpu_call(scope, model, "cuda_memory", &device, 1).v_int64
                                             : sysconf(_SC_PAGESIZE) * sysconf(_SC_PHYS_PAGES) / 2;
  }
  if (!scope->error) {
    model->new_machine = function_in(&model->scope, module, "vm_load_executable");
    model->empty_pool = global(&model->scope, "vm.builtin.memory_manager.clear");
    describe(model, folder.manifest, target);
  }
  take_error(scope, &model->scope);
  load_weights(scope, &folder, model, target);
  take_error(scope, &model->scope);
}

PRIVATE void free_model(Model* model) {
  call_regardless(model->empty_pool);
  close_scope(model->scope);
}
