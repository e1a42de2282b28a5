// Calling a loaded model. Its inputs and results are TVM's tensors here.

enum { kPooledAllocator = 2, kFirstInput = 3, kLargeBytes = 128 << 20 };

// The arguments of `main_out`, of which the other functions take the first.
typedef struct Arguments {
  Value* all;
  Value* inputs;
  size_t input_count;  // with the random state
  Value *out, *lacks;
  int64_t out_bytes;  // which the memory limit does not hold against the call
} Arguments;

// With no inputs yet, and with nothing to write to.
PRIVATE Arguments new_arguments(Scope* scope, const Model* model) {
  size_t inputs = model->shown.input_count + model->draws, outputs = model->shown.output_count;
  Arguments arguments = {NEW(scope, Value, kFirstInput + inputs + 2 * outputs), NULL, inputs, NULL, NULL, 0};
  if (!arguments.all) return arguments;
  arguments.inputs = arguments.all + kFirstInput;
  arguments.out = arguments.inputs + inputs;
  arguments.lacks = arguments.out + outputs;
  arguments.all[0] = model->weights;
  arguments.all[1] = integer(model->options.threads);
  for (size_t place = 0; place < 2 * outputs; ++place) arguments.out[place] = integer(1);
  return arguments;
}

// Unless it is given: the number of the call, and a word that is new each time, so that forks do not draw alike.
PRIVATE void add_random_state(Scope* scope, Model* model, Arguments* arguments) {
  size_t place = model->shown.input_count;
  if (scope->error || !model->draws || arguments->inputs[place].type_index != kTVMFFINone) return;
  relay_ops_tensor state = model->shown.inputs[place];
  uint64_t* words = NEW(scope, uint64_t, 2);
  if (!(state.data = words)) return;
  words[0] = __atomic_fetch_add(&model->calls, 1, __ATOMIC_RELAXED);
  if (getentropy(words + 1, sizeof *words)) fail(scope, RELAY_OPS_FAILED, "no seed can be had: %s", strerror(errno));
  arguments->inputs[place] = borrowed(scope, &state, 0);
}

PRIVATE Value call_function(Scope* scope, const Model* model, const char* name, Arguments* arguments, int64_t limit) {
  if (scope->error) return no_value();
  // A VM serves one thread at a time, and takes microseconds to make.
  Value machine = call(scope, model->new_machine, NULL, 0);
  Value devices[] = {integer(kDLCPU), integer(0), integer(kPooledAllocator)};
  call(scope, function_in(scope, machine, "vm_initialization"), devices, 3);
  size_t count = kFirstInput + arguments->input_count + (strcmp(name, "main_out") ? 0 : 2 * model->shown.output_count);
  arguments->all[2] = integer(limit < INT64_MAX - arguments->out_bytes ? limit + arguments->out_bytes : INT64_MAX);
  Value function = function_in(scope, machine, name), result = call(scope, function, arguments->all, count);
  // It would keep its buffers from the pool for as long as the results live.
  drop(scope, function.v_obj);
  drop(scope, machine.v_obj);
  return result;
}

PRIVATE uint64_t hash_of_dims(const Arguments* arguments) {
  uint64_t hash = 0;
  for (size_t place = 0; place < arguments->input_count; ++place) {
    const DLTensor* input = CELL(DLTensor, arguments->inputs[place].v_obj);
    for (int axis = 0; axis < input->ndim; ++axis) hash = (hash ^ input->shape[axis]) * 0x100000001B3u;
  }
  return hash << 1 | 1;
}

// TVM's pool keeps every buffer that is freed. It is emptied after a large call, unless the call before had the same
// dims: a steady stream then keeps its pages. A call that is large says so by refusing a small limit.
PRIVATE Value call_on_cpu(Scope* scope, Model* model, const char* name, Arguments* arguments) {
  if (scope->error) return no_value();
  int64_t limit = model->options.memory_limit, small = limit / 2 < kLargeBytes ? limit / 2 : (int64_t)kLargeBytes;
  Value result = call_function(scope, model, name, arguments, small);
  if (!scope->error && __atomic_exchange_n(&model->last_large, 0, __ATOMIC_RELAXED)) call_regardless(model->empty_pool);
  if (!scope->error || !strstr(scope->error->message, "RELAY_OPS_MEMORY_LIMIT")) return result;
  free_error(scope->error);
  scope->error = NULL;
  uint64_t dims = hash_of_dims(arguments);
  bool is_repeat = __atomic_exchange_n(&model->last_large, dims, __ATOMIC_RELAXED) == dims;
  if (!is_repeat) call_regardless(model->empty_pool);
  result = call_function(scope, model, name, arguments, limit);
  if (!is_repeat) call_regardless(model->empty_pool);
  return result;
}

// A tensor for each output. On a GPU they stay there, unless they are wanted `on_host`.
PRIVATE Value* run_model(Scope* scope, Model* model, Arguments* arguments, void* stream, bool on_host) {
  Value* results = NEW(scope, Value, model->shown.output_count);
  add_random_state(scope, model, arguments);
  Value leave = enter_gpu(scope, model, stream);
  Value result = is_on_gpu(model) ? call_function(scope, model, "main", arguments, model->options.memory_limit)
                                  : call_on_cpu(scope, model, arguments->out_bytes ? "main_out" : "main", arguments);
  for (size_t place = 0; !scope->error && place < model->shown.output_count; ++place) {
    results[place] = result.type_index == kTVMFFITensor ? result : item_of(scope, result, place);
    if (is_on_gpu(model) && on_host) results[place] = gpu_call(scope, model, "cuda_on_host", results + place, 1);
  }
  call_regardless(leave);
  return scope->error ? NULL : results;
}

// For each output, with -1 for a dim that kernels decide. Older code cannot be asked, so its free dims all are.
PRIVATE relay_ops_tensor* result_shapes(Scope* scope, Model* model, const Arguments* given) {
  relay_ops_tensor* tensors = NEW(scope, relay_ops_tensor, model->shown.output_count);
  Arguments arguments = new_arguments(scope, model);
  Value shapes = no_value();
  if (model->has_shapes && !scope->error) {
    memcpy(arguments.inputs, given->inputs, given->input_count * sizeof(Value));
    size_t last = model->shown.input_count;
    if (model->draws) {  // This is no call, so it must not use up a state.
      relay_ops_tensor state = model->shown.inputs[last];
      state.data = NEW(scope, uint64_t, 2);
      arguments.inputs[last] = borrowed(scope, &state, 0);
    }
    Value leave = enter_gpu(scope, model, NULL);
    shapes = call_function(scope, model, "shapes", &arguments, INT64_MAX);
    call_regardless(leave);
  }
  for (size_t place = 0; !scope->error && place < model->shown.output_count; ++place) {
    tensors[place] = model->shown.outputs[place];
    Value shape = model->has_shapes ? item_of(scope, shapes, place) : no_value();
    if (shape.type_index == kTVMFFIShape) tensors[place].shape = CELL(TVMFFIShapeCell, shape.v_obj)->data;
  }
  return scope->error ? NULL : tensors;
}
