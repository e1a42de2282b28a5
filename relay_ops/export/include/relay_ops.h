// The C interface to a folder that relay-ops exported. This line makes its library, which serves any such folder:
//
//   cc -O2 -shared -fPIC -IFOLDER/include FOLDER/include/relay_ops/relay_ops.c -o librelay_ops.so -ldl
//
// Text is UTF-8 and ends in a 0. A function that can fail returns NULL, or else an error, and then gives nothing else.
// Every function is safe from many threads, as long as nothing is freed while it is in use.
#ifndef RELAY_OPS_H_
#define RELAY_OPS_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  RELAY_OPS_BAD_INPUT = 1,   // an argument, or inputs that the model refuses
  RELAY_OPS_BAD_FOLDER = 2,  // missing, damaged, too new, or not for this machine
  RELAY_OPS_NO_MEMORY = 3,
  RELAY_OPS_GPU_FAILED = 4,  // also where there is no GPU, or no driver
  RELAY_OPS_FAILED = 5,      // anything else
};

typedef struct relay_ops_error {
  int32_t kind;
  const char* message;
} relay_ops_error;

// All zeros are the defaults.
typedef struct relay_ops_options {
  // One of the folder's targets, "cpu" for the fastest that this CPU can run, or "cuda" for the best for the GPU.
  // The default is "cpu", unless the folder has only code for GPUs.
  const char* target;
  int32_t threads;       // that one call may use. The default is TVM_NUM_THREADS, or else the cores allowed.
  int32_t device;        // the number of the GPU
  int64_t memory_limit;  // the bytes that one call may hold. The default is half of this machine's, or the GPU's.
} relay_ops_options;

// Its elements are contiguous, in row-major order, and aligned to their size. A bool is a byte that holds 0 or 1.
typedef struct relay_ops_tensor {
  const char* name;   // A tensor that is given with none is the input or output at its own position.
  const char* dtype;  // as NumPy names it, such as "float32"
  int32_t rank;
  const int64_t* shape;
  void* data;
  int32_t on_gpu;  // whether `data` is in the GPU's memory
} relay_ops_tensor;

typedef struct relay_ops_pair {
  const char* key;
  const char* value;
} relay_ops_pair;

// Its inputs and outputs have no data, and -1 for each free dim. A later release may add fields at the end.
typedef struct relay_ops_model {
  const char* target;  // that was chosen
  size_t input_count;
  const relay_ops_tensor* inputs;
  size_t output_count;
  const relay_ops_tensor* outputs;
  size_t metadata_count;
  const relay_ops_pair* metadata;
} relay_ops_model;

// One for each of the model's outputs, in their order. They stay valid after the model is freed.
typedef struct relay_ops_results {
  size_t count;
  const relay_ops_tensor* tensors;
} relay_ops_results;

// Everything is read at once, so the folder may change afterwards. `options` may be NULL.
relay_ops_error* relay_ops_load(const char* folder, const relay_ops_options* options, relay_ops_model** model);

// The results are in the host's memory.
relay_ops_error* relay_ops_run(relay_ops_model* model, const relay_ops_tensor* inputs, size_t input_count,
                               relay_ops_results** results);

// The shapes that the outputs have for these inputs, with no data. A dim that only a run can tell is -1.
relay_ops_error* relay_ops_shapes(relay_ops_model* model, const relay_ops_tensor* inputs, size_t input_count,
                                  relay_ops_results** results);

// Writes any of the outputs to the caller's memory on the host. Each must have its result's dtype and shape, and be
// apart from the inputs and from the others. After an error they may hold anything.
relay_ops_error* relay_ops_run_into(relay_ops_model* model, const relay_ops_tensor* inputs, size_t input_count,
                                    const relay_ops_tensor* outputs, size_t output_count);

// For a GPU: the work goes to `stream`, a cudaStream_t or NULL. The results stay on the GPU, and nothing waits for
// them. The stream must outlast them, and an input on the GPU must stay as it is until the stream has read it.
relay_ops_error* relay_ops_run_on_stream(relay_ops_model* model, void* stream, const relay_ops_tensor* inputs,
                                         size_t input_count, relay_ops_results** results);

// Each takes NULL too.
void relay_ops_free_model(relay_ops_model* model);
void relay_ops_free_results(relay_ops_results* results);
void relay_ops_free_error(relay_ops_error* error);

#ifdef __cplusplus
}
#endif

#endif  // RELAY_OPS_H_
