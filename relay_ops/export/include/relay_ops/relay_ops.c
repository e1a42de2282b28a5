// The functions of relay_ops.h, which says how to build them. They are C11, and also C++: relay_ops.hpp includes them.
#ifndef RELAY_OPS_C_
#define RELAY_OPS_C_

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <relay_ops.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <tvm/ffi/c_api.h>
#include <unistd.h>

// A C++ program may have macros of these names.
#pragma push_macro("PRIVATE")
#pragma push_macro("PUBLIC")
#pragma push_macro("NEW")
#pragma push_macro("EACH")
#pragma push_macro("CELL")
#undef PRIVATE
#undef PUBLIC
#undef NEW
#undef EACH
#undef CELL

// In C++ all is within a namespace, so that a program may also link the library.
#ifdef __cplusplus
#define PRIVATE inline
#define PUBLIC inline
namespace relay_ops::c {
#else
#define PRIVATE static
#define PUBLIC __attribute__((visibility("default")))
#endif

// Each needs those before it.
#include "scope.h"
#include "json.h"
#include "folder.h"
#include "tvm.h"
#include "model.h"
#include "calls.h"
#include "tensors.h"

PRIVATE relay_ops_error* null_argument(const char* function) {
  Scope scope = {NULL, NULL};
  fail(&scope, RELAY_OPS_BAD_INPUT, "%s was given NULL for the model, its folder or the results", function);
  return scope.error;
}

PUBLIC void relay_ops_free_error(relay_ops_error* error) { free_error(error); }

PUBLIC void relay_ops_free_results(relay_ops_results* results) {
  if (results) close_scope(((Results*)results)->scope);
}

PUBLIC void relay_ops_free_model(relay_ops_model* model) {
  if (model) free_model((Model*)model);
}

PUBLIC relay_ops_error* relay_ops_load(const char* folder, const relay_ops_options* options, relay_ops_model** model) {
  if (model) *model = NULL;
  if (!folder || !model) return null_argument(__func__);
  Scope scope = {NULL, NULL}, own = {NULL, NULL};
  Model* loaded = NEW(&own, Model, 1);
  if (!loaded) return own.error;
  loaded->scope = own;
  if (options) loaded->options = *options;
  load_model(&scope, folder, loaded);
  relay_ops_error* error = close_scope(scope);
  if (error) {
    free_model(loaded);
  } else {
    *model = &loaded->shown;
  }
  return error;
}

PUBLIC relay_ops_error* relay_ops_run(relay_ops_model* model, const relay_ops_tensor* inputs, size_t input_count,
                                      relay_ops_results** results) {
  if (results) *results = NULL;
  if (!model || !results) return null_argument(__func__);
  Scope scope = {NULL, NULL};
  return run_for_results(&scope, (Model*)model, inputs, input_count, NULL, true, results);
}

PUBLIC relay_ops_error* relay_ops_run_on_stream(relay_ops_model* model, void* stream, const relay_ops_tensor* inputs,
                                                size_t input_count, relay_ops_results** results) {
  if (results) *results = NULL;
  if (!model || !results) return null_argument(__func__);
  Scope scope = {NULL, NULL};
  if (!is_on_gpu((Model*)model)) fail(&scope, RELAY_OPS_BAD_INPUT, "code for %s has no streams", model->target);
  return run_for_results(&scope, (Model*)model, inputs, input_count, stream, false, results);
}

PUBLIC relay_ops_error* relay_ops_shapes(relay_ops_model* model, const relay_ops_tensor* inputs, size_t input_count,
                                         relay_ops_results** results) {
  if (results) *results = NULL;
  if (!model || !results) return null_argument(__func__);
  Scope scope = {NULL, NULL};
  Arguments arguments = arguments_for(&scope, (Model*)model, inputs, input_count);
  return hand_over(&scope, result_shapes(&scope, (Model*)model, &arguments), model->output_count, results);
}

PUBLIC relay_ops_error* relay_ops_run_into(relay_ops_model* model, const relay_ops_tensor* inputs, size_t input_count,
                                           const relay_ops_tensor* outputs, size_t output_count) {
  if (!model) return null_argument(__func__);
  Scope scope = {NULL, NULL};
  run_into(&scope, (Model*)model, inputs, input_count, outputs, output_count);
  return close_scope(scope);
}

#ifdef __cplusplus
}  // namespace relay_ops::c
#endif

#pragma pop_macro("PRIVATE")
#pragma pop_macro("PUBLIC")
#pragma pop_macro("NEW")
#pragma pop_macro("EACH")
#pragma pop_macro("CELL")

#endif  // RELAY_OPS_C_
