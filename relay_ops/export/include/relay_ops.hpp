// Loads and runs a folder that relay-ops exported, over the C interface. Needs C++17, and the two libraries in the
// folder's lib/. Every failure is a tvm::ffi::Error, whose message() gives the reason.
#ifndef RELAY_OPS_HPP_
#define RELAY_OPS_HPP_

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "relay_ops/relay_ops.c"

namespace relay_ops {

namespace ffi = tvm::ffi;

// A tensor over contiguous memory, which `owner`, or else the caller, keeps alive.
inline ffi::Tensor View(const void* data, ffi::Shape shape, const std::string& dtype,
                        std::shared_ptr<const void> owner = nullptr) {
  struct Borrowed {
    std::shared_ptr<const void> data;
    void AllocData(DLTensor* tensor) { tensor->data = const_cast<void*>(data.get()); }
    void FreeData(DLTensor*) {}
  };
  return ffi::Tensor::FromNDAlloc(Borrowed{{owner, data}}, shape, ffi::StringToDLDataType(dtype), {kDLCPU, 0});
}

struct Options {
  // One of the folder's targets, "cpu" for the fastest that this CPU can run, or "cuda" for the best for the GPU.
  // Empty is "cpu", unless the folder has only code for GPUs.
  std::string target;
  int threads = 0;           // that one call may use; 0 is TVM_NUM_THREADS, or else the cores allowed
  int64_t memory_limit = 0;  // the bytes that one call may hold; 0 is half of this machine's memory, or the GPU's
  int device = 0;            // the number of the GPU
};

// Safe to call from many threads. Everything is read at once, so the folder may change afterwards.
class Model {
 public:
  explicit Model(const std::string& folder, const Options& options = {}) {
    const relay_ops_options given{options.target.c_str(), std::max(options.threads, 0), options.device,
                                  std::max<int64_t>(options.memory_limit, 0)};
    relay_ops_model* loaded;
    Check(c::relay_ops_load(folder.c_str(), &given, &loaded));
    model_.reset(loaded, c::relay_ops_free_model);
    target_ = loaded->target;
  }

  const std::string& target() const { return target_; }

  // The names and types of its inputs and outputs, and its metadata.
  const relay_ops_model& description() const { return *model_; }

  // Takes the inputs in the manifest's order. The outputs stay valid after the model is gone.
  // On a GPU the work goes to `stream`, a cudaStream_t that must outlast the outputs. They stay there if an input is
  // there, and are else copied to the host. An input there must not be freed or changed until the stream has read it.
  std::vector<ffi::Tensor> Run(const std::vector<ffi::Tensor>& inputs, void* stream = nullptr) const {
    // Tensors go to TVM as they are, and so keep their owners and their strides.
    auto* model = reinterpret_cast<c::Model*>(model_.get());
    Scope scope;
    c::Arguments arguments = c::new_arguments(&scope, model);
    if (inputs.size() != model_->input_count && inputs.size() != arguments.input_count) {
      c::fail(&scope, RELAY_OPS_BAD_INPUT, "%zu inputs were given, but the model takes %zu", inputs.size(),
              model_->input_count);
    }
    bool on_host = true;
    for (size_t place = 0; !scope.error && place < inputs.size(); ++place) {
      arguments.inputs[place] = ffi::AnyView(inputs[place]).CopyToTVMFFIAny();
      on_host &= inputs[place].device().device_type == kDLCPU;
    }
    const c::Value* results = c::run_model(&scope, model, &arguments, stream, on_host);
    Check(std::exchange(scope.error, nullptr));
    std::vector<ffi::Tensor> outputs;
    for (size_t place = 0; place < model_->output_count; ++place) {
      outputs.push_back(ffi::AnyView::CopyFromTVMFFIAny(results[place]).cast<ffi::Tensor>());
    }
    return outputs;
  }

 private:
  struct Scope : c::Scope {
    Scope() : c::Scope{nullptr, nullptr} {}
    ~Scope() { c::free_error(c::close_scope(*this)); }
  };

  static void Check(relay_ops_error* failure) {
    if (!failure) return;
    std::unique_ptr<relay_ops_error, void (*)(relay_ops_error*)> error(failure, c::free_error);
    const char* kind = error->kind == RELAY_OPS_BAD_INPUT    ? "RelayOpsInputError"
                       : error->kind == RELAY_OPS_GPU_FAILED ? "RelayOpsGpuError"
                                                             : "RelayOpsError";
    throw ffi::Error(kind, error->message, "");
  }

  std::shared_ptr<relay_ops_model> model_;
  std::string target_;
};

}  // namespace relay_ops

#endif  // RELAY_OPS_HPP_
