// Checking the caller's tensors, and handing results back. The model's own code checks the inputs' shapes.

PRIVATE const char* shape_text(Scope* scope, const relay_ops_tensor* tensor) {
  const char* dims = "";
  for (int axis = 0; axis < tensor->rank; ++axis) {
    dims = text(scope, "%s%s%lld", dims, axis ? ", " : "", (long long)tensor->shape[axis]);
  }
  return text(scope, "(%s)", dims);
}

PRIVATE const char* names_text(Scope* scope, const relay_ops_tensor* tensors, size_t count) {
  const char* names = count ? "" : "none";
  for (size_t place = 0; place < count; ++place) {
    names = text(scope, "%s%s'%s'", names, place ? ", " : "", tensors[place].name);
  }
  return names;
}

PRIVATE void check_tensor(Scope* scope, const char* role, const relay_ops_tensor* given, const relay_ops_tensor* own) {
  const char* problem = NULL;
  if (!given->dtype || strcmp(given->dtype, own->dtype)) {
    problem = text(scope, "has dtype %s, but must be %s", given->dtype ? given->dtype : "NULL", own->dtype);
  } else if (given->rank != own->rank) {
    problem = text(scope, "has rank %d, but must have %d", given->rank, own->rank);
  } else if (given->rank && !given->shape) {
    problem = "has no shape";
  } else if (bytes_in(scope, given) < 0) {
    problem = text(scope, "has shape %s, of which a dim is negative or too large", shape_text(scope, given));
  } else if (!given->data && bytes_in(scope, given)) {
    problem = "has no data";
  } else if ((uintptr_t)given->data & (dtype_named(scope, own->dtype).bits / 8 - 1)) {
    problem = "has data that is not aligned to the size of its elements";
  }
  if (problem) fail(scope, RELAY_OPS_BAD_INPUT, "%s '%s' %s", role, own->name, problem);
}

// For each of the model's `own`, the one of `given` that it is, or NULL. `role` is "input" or "output".
PRIVATE const relay_ops_tensor** matched(Scope* scope, const char* role, const relay_ops_tensor* given, size_t count,
                                         const relay_ops_tensor* own, size_t own_count) {
  const relay_ops_tensor** found = NEW(scope, const relay_ops_tensor*, own_count);
  if (count && !given) fail(scope, RELAY_OPS_BAD_INPUT, "the %ss are NULL", role);
  for (size_t number = 0; !scope->error && number < count; ++number) {
    const char* name = given[number].name;
    size_t place = name ? 0 : number;
    while (name && place < own_count && strcmp(name, own[place].name)) ++place;
    if (place >= own_count) {
      const char* which = name ? text(scope, "'%s'", name) : text(scope, "number %zu", number);
      fail(scope, RELAY_OPS_BAD_INPUT, "the model has no %s %s; it has %s", role, which,
           names_text(scope, own, own_count));
    } else if (found[place]) {
      fail(scope, RELAY_OPS_BAD_INPUT, "%s '%s' is given twice", role, own[place].name);
    } else {
      check_tensor(scope, role, found[place] = given + number, own + place);
    }
  }
  return scope->error ? NULL : found;
}

PRIVATE Arguments arguments_for(Scope* scope, const Model* model, const relay_ops_tensor* inputs, size_t count) {
  const relay_ops_tensor* own = model->shown.inputs;
  Arguments arguments = new_arguments(scope, model);
  const relay_ops_tensor** found = matched(scope, "input", inputs, count, own, arguments.input_count);
  for (size_t place = 0; !scope->error && place < arguments.input_count; ++place) {
    if (found[place] && found[place]->on_gpu && !is_on_gpu(model)) {
      fail(scope, RELAY_OPS_BAD_INPUT, "input '%s' is on a GPU, but the model is for a CPU", own[place].name);
    } else if (found[place]) {
      arguments.inputs[place] = borrowed(scope, found[place], model->options.device);
    } else if (place < model->shown.input_count) {
      fail(scope, RELAY_OPS_BAD_INPUT, "input '%s' is missing; the model takes %s", own[place].name,
           names_text(scope, own, model->shown.input_count));
    }
  }
  return arguments;
}

// It lives as the tensor does.
PRIVATE relay_ops_tensor view_of(Value result, const relay_ops_tensor* own) {
  const DLTensor* tensor = CELL(DLTensor, result.v_obj);
  void* data = (void*)((uintptr_t)tensor->data + tensor->byte_offset);
  relay_ops_tensor view = {own->name,     own->dtype, tensor->ndim,
                           tensor->shape, data,       tensor->device.device_type != kDLCPU};
  return view;
}

PRIVATE void check_apart(Scope* scope, const relay_ops_tensor* output, const char* name, const relay_ops_tensor* others,
                         size_t count) {
  uintptr_t start = (uintptr_t)output->data, end = start + bytes_in(scope, output);
  for (const relay_ops_tensor* other = others; other != others + count; ++other) {
    uintptr_t other_start = (uintptr_t)other->data, other_end = other_start + bytes_in(scope, other);
    if (other != output && (start > other_start ? start : other_start) < (end < other_end ? end : other_end)) {
      fail(scope, RELAY_OPS_BAD_INPUT, "output '%s' shares memory with another tensor; they must be apart", name);
    }
  }
}

// Whether `result` has no dim that is still unknown. Those that are known must be the output's.
PRIVATE bool check_fits(Scope* scope, const relay_ops_tensor* output, const relay_ops_tensor* result) {
  bool is_known = true;
  for (int axis = 0; axis < result->rank; ++axis) {
    is_known &= result->shape[axis] >= 0;
    if (result->shape[axis] < 0 || result->shape[axis] == output->shape[axis]) continue;
    fail(scope, RELAY_OPS_BAD_INPUT, "output '%s' has shape %s, but the result has %s", result->name,
         shape_text(scope, output), shape_text(scope, result));
  }
  return is_known;
}

// Kernels write straight to each output whose shape is known beforehand. The others get a copy of their result.
PRIVATE void run_into(Scope* scope, Model* model, const relay_ops_tensor* inputs, size_t input_count,
                      const relay_ops_tensor* outputs, size_t output_count) {
  size_t count = model->shown.output_count;
  Arguments arguments = arguments_for(scope, model, inputs, input_count);
  const relay_ops_tensor** found = matched(scope, "output", outputs, output_count, model->shown.outputs, count);
  const relay_ops_tensor* expected = result_shapes(scope, model, &arguments);
  for (size_t place = 0; !scope->error && place < count; ++place) {
    const relay_ops_tensor* output = found[place];
    const char* name = expected[place].name;
    if (!output) continue;
    if (output->on_gpu) fail(scope, RELAY_OPS_BAD_INPUT, "output '%s' is on a GPU; it must be on the host", name);
    check_apart(scope, output, name, inputs, input_count);
    check_apart(scope, output, name, outputs, output_count);
    if (check_fits(scope, output, expected + place) && model->has_shapes && !is_on_gpu(model)) {
      arguments.out[place] = borrowed(scope, output, 0);
      arguments.lacks[place] = integer(0);
      arguments.out_bytes += bytes_in(scope, output);
    }
  }
  const Value* results = run_model(scope, model, &arguments, NULL, true);
  for (size_t place = 0; !scope->error && place < count; ++place) {
    if (!found[place] || !arguments.lacks[place].v_int64) continue;
    relay_ops_tensor result = view_of(results[place], expected + place);
    check_fits(scope, found[place], &result);
    if (!scope->error && found[place]->data) memcpy(found[place]->data, result.data, bytes_in(scope, &result));
  }
}

typedef struct Results {
  relay_ops_results shown;
  Scope scope;  // which holds these too
} Results;

// Closes the scope if it has an error. Else the results take it over, with copies of what the model owns.
PRIVATE relay_ops_error* hand_over(Scope* scope, relay_ops_tensor* tensors, size_t count, relay_ops_results** to) {
  Results* results = NEW(scope, Results, 1);
  for (size_t place = 0; !scope->error && place < count; ++place) {
    relay_ops_tensor* tensor = tensors + place;
    int64_t* shape = NEW(scope, int64_t, tensor->rank);
    for (int axis = 0; shape && axis < tensor->rank; ++axis) shape[axis] = tensor->shape[axis];
    tensor->shape = shape;
    tensor->name = text(scope, "%s", tensor->name);
    tensor->dtype = text(scope, "%s", tensor->dtype);
  }
  if (scope->error) return close_scope(*scope);
  results->shown.count = count;
  results->shown.tensors = tensors;
  results->scope = *scope;
  *to = &results->shown;
  return NULL;
}

PRIVATE relay_ops_error* run_for_results(Scope* scope, Model* model, const relay_ops_tensor* inputs, size_t input_count,
                                         void* stream, bool on_host, relay_ops_results** to) {
  size_t count = model->shown.output_count;
  Arguments arguments = arguments_for(scope, model, inputs, input_count);
  relay_ops_tensor* tensors = NEW(scope, relay_ops_tensor, count);
  const Value* results = run_model(scope, model, &arguments, stream, on_host);
  for (size_t place = 0; results && place < count; ++place) {
    tensors[place] = view_of(results[place], model->shown.outputs + place);
  }
  return hand_over(scope, tensors, count, to);
}
