// Uses every function of relay_ops.h, rightly and wrongly, on the model that test_c.py exports.
#include <pthread.h>
#include <relay_ops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) expect(call, 0, "", __LINE__)
#define REFUSED(call, words) expect(call, RELAY_OPS_BAD_INPUT, words, __LINE__)

static void expect(relay_ops_error* error, int kind, const char* words, int line) {
  if (error ? error->kind != kind || !strstr(error->message, words) : kind) {
    printf("line %d: %s\n", line, error ? error->message : "no error");
    exit(1);
  }
  relay_ops_free_error(error);
}

// The linker sends the interface's own allocations here. That whose turn it is fails.
static _Thread_local long turns_left = -1;
void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
void* __wrap_malloc(size_t size) { return turns_left-- ? __real_malloc(size) : NULL; }
void* __wrap_calloc(size_t count, size_t size) { return turns_left-- ? __real_calloc(count, size) : NULL; }

static const int64_t kShape[] = {2, 3}, kOne[] = {1};
static float data[] = {0, 1, 2, 3, 4, 5};
static int32_t count[] = {3};
static const relay_ops_tensor kInputs[] = {{"count", "int32", 1, kOne, count, 0}, {"x", "float32", 2, kShape, data, 0}};
static const float kSums[] = {10, 21, 32, 13, 24, 35};

static void describes_itself(const relay_ops_model* model) {
  CHECK(model->input_count == 2 && model->output_count == 3 && model->metadata_count == 1);
  CHECK(!strcmp(model->inputs[0].name, "x") && !strcmp(model->inputs[1].dtype, "int32"));
  CHECK(model->inputs[0].rank == 2 && model->inputs[0].shape[0] == -1 && model->inputs[0].shape[1] == 3);
  CHECK(!strcmp(model->outputs[1].name, "steps") && model->outputs[1].shape[0] == -1);
  CHECK(!strcmp(model->metadata[0].key, "alphabet") && !strcmp(model->metadata[0].value, "a\n\"\\é字😀"));
}

static void check_results(relay_ops_results* results) {
  CHECK(results->count == 3 && !strcmp(results->tensors[0].name, "sums") && !results->tensors[0].on_gpu);
  CHECK(!memcmp(results->tensors[0].shape, kShape, sizeof kShape));
  CHECK(!memcmp(results->tensors[0].data, kSums, sizeof kSums));
  CHECK(results->tensors[1].shape[0] == 3 && ((int32_t*)results->tensors[1].data)[2] == 2);
  relay_ops_free_results(results);
}

static void* runs(void* model) {
  float draws[20];
  for (int turn = 0; turn < 20; ++turn) {
    relay_ops_results* results;
    OK(relay_ops_run(model, kInputs, 2, &results));
    draws[turn] = *(float*)results->tensors[2].data;
    check_results(results);
  }
  CHECK(draws[0] != draws[1] || draws[0] != draws[2]);
  return NULL;
}

static void takes_positions_and_empty_inputs(relay_ops_model* model) {
  relay_ops_results* results;
  const relay_ops_tensor inputs[] = {{NULL, "float32", 2, (int64_t[]){0, 3}, NULL, 0},
                                     {NULL, "int32", 1, kOne, count, 0}};
  OK(relay_ops_run(model, inputs, 2, &results));
  CHECK(results->tensors[0].shape[0] == 0);
  relay_ops_free_results(results);
}

static void refuses_inputs(relay_ops_model* model) {
  const struct {
    relay_ops_tensor x;
    const char* words;
  } cases[] = {
      {{"y", "float32", 2, kShape, data, 0}, "no input 'y'; it has 'x', 'count'"},
      {kInputs[0], "'count' is given twice"},
      {{"x", "float64", 2, kShape, data, 0}, "has dtype float64, but must be float32"},
      {{"x", NULL, 2, kShape, data, 0}, "has dtype NULL"},
      {{"x", "float32", -1, kShape, data, 0}, "has rank -1"},
      {{"x", "float32", 2, NULL, data, 0}, "has no shape"},
      {{"x", "float32", 2, (int64_t[]){-2, 3}, data, 0}, "(-2, 3)"},
      {{"x", "float32", 2, (int64_t[]){INT64_MAX, 3}, data, 0}, "too large"},
      {{"x", "float32", 2, kShape, NULL, 0}, "has no data"},
      {{"x", "float32", 2, kShape, (char*)data + 1, 0}, "not aligned"},
      {{"x", "float32", 2, (int64_t[]){3, 2}, data, 0}, "'x'"},
      {{"x", "float32", 2, (int64_t[]){1 << 20, 3}, data, 0}, "limit"},
  };
  relay_ops_results* results;
  for (size_t place = 0; place < sizeof cases / sizeof *cases; ++place) {
    const relay_ops_tensor inputs[] = {kInputs[0], cases[place].x};
    REFUSED(relay_ops_run(model, inputs, 2, &results), cases[place].words);
    CHECK(!results);
  }
  REFUSED(relay_ops_run(model, kInputs, 1, &results), "'x' is missing");
  REFUSED(relay_ops_shapes(model, NULL, 2, &results), "NULL");
  REFUSED(relay_ops_run(NULL, kInputs, 2, &results), "NULL");
  REFUSED(relay_ops_run(model, kInputs, 2, NULL), "NULL");
}

static void writes_into_the_callers_memory(relay_ops_model* model) {
  relay_ops_results* shapes;
  OK(relay_ops_shapes(model, kInputs, 2, &shapes));
  relay_ops_tensor outputs[] = {shapes->tensors[1], shapes->tensors[0]};
  CHECK(outputs[0].shape[0] == -1 && outputs[1].shape[0] == 2 && !outputs[1].data);
  int32_t* steps = outputs[0].data = calloc(3, sizeof(int32_t));
  float* sums = outputs[1].data = calloc(6, sizeof(float));
  outputs[0].shape = (int64_t[]){3};
  OK(relay_ops_run_into(model, kInputs, 2, outputs, 2));
  CHECK(steps[2] == 2 && !memcmp(sums, kSums, sizeof kSums));
  outputs[0].shape = (int64_t[]){2};
  REFUSED(relay_ops_run_into(model, kInputs, 2, outputs, 2), "'steps' has shape (2), but the result has (3)");
  outputs[0].data = sums + 4;
  REFUSED(relay_ops_run_into(model, kInputs, 2, outputs, 2), "shares memory");
  outputs[1].data = data;
  REFUSED(relay_ops_run_into(model, kInputs, 2, outputs + 1, 1), "shares memory");
  outputs[1].data = sums;
  outputs[1].shape = (int64_t[]){1, 3};
  REFUSED(relay_ops_run_into(model, kInputs, 2, outputs + 1, 1), "but the result has (2, 3)");
  free(steps);
  free(sums);
  relay_ops_free_results(shapes);
}

// A result that stays on the GPU is given back as an input.
static void uses_streams(relay_ops_model* model) {
  relay_ops_results *first, *second;
  if (strncmp(model->target, "cuda", 4)) {
    REFUSED(relay_ops_run_on_stream(model, NULL, kInputs, 2, &first), "has no streams");
    return;
  }
  OK(relay_ops_run_on_stream(model, NULL, kInputs, 2, &first));
  relay_ops_tensor inputs[] = {kInputs[0], first->tensors[0]};
  inputs[1].name = "x";
  OK(relay_ops_run(model, inputs, 2, &second));
  CHECK(inputs[1].on_gpu && ((float*)second->tensors[0].data)[5] == 65);
  relay_ops_free_results(first);
  relay_ops_free_results(second);
}

static void survives_a_lack_of_memory(const char* folder, relay_ops_model* model) {
  float sums[6];
  const relay_ops_tensor output = {"sums", "float32", 2, kShape, sums, 0};
  for (int function = 0; function < 3; ++function) {
    for (long turn = 0, left = -1; left < 0; ++turn) {
      relay_ops_model* other = NULL;
      relay_ops_results* results = NULL;
      turns_left = turn;
      relay_ops_error* error = function == 0   ? relay_ops_load(folder, NULL, &other)
                               : function == 1 ? relay_ops_run(model, kInputs, 2, &results)
                                               : relay_ops_run_into(model, kInputs, 2, &output, 1);
      left = turns_left;
      turns_left = -1;
      expect(error, left < 0 && error ? RELAY_OPS_NO_MEMORY : 0, "", __LINE__);
      if (other) describes_itself(other);
      if (results) check_results(results);
      relay_ops_free_model(other);
    }
  }
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  relay_ops_model* model;
  relay_ops_options options = {.threads = -1, .memory_limit = 1 << 20};
  REFUSED(relay_ops_load(argv[1], &options, &model), "negative");
  expect(relay_ops_load("nowhere", NULL, &model), RELAY_OPS_BAD_FOLDER, "nowhere/manifest.json", __LINE__);
  CHECK(!model);
  options.threads = 2;
  OK(relay_ops_load(argv[1], &options, &model));
  describes_itself(model);
  pthread_t other;
  CHECK(!pthread_create(&other, NULL, runs, model));
  runs(model);
  pthread_join(other, NULL);
  takes_positions_and_empty_inputs(model);
  writes_into_the_callers_memory(model);
  uses_streams(model);
  if (strncmp(model->target, "cuda", 4)) {
    refuses_inputs(model);
    survives_a_lack_of_memory(argv[1], model);
  }
  relay_ops_results* results;
  OK(relay_ops_run(model, kInputs, 2, &results));
  relay_ops_free_model(model);
  check_results(results);
  puts("done");
}
