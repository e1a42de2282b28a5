// Loads and runs a folder that relay-ops exported. Needs C++17, and the two libraries in the folder's lib/.
// Every failure is a tvm::ffi::Error, whose message() gives the reason.
#ifndef RELAY_OPS_HPP_
#define RELAY_OPS_HPP_

#include <sched.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/json.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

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

// TVM's pool keeps every buffer that is freed. This empties it when the model goes, and after a large call, unless the
// call before had the same shapes: a steady stream then keeps its pages.
class PoolBound {
 public:
  ~PoolBound() { empty_(); }

  // `call` takes a memory limit. A call that is large says so by refusing a small one.
  template <typename Call>
  std::vector<ffi::Tensor> Run(Call call, const std::vector<ffi::Tensor>& inputs, int64_t memory_limit) {
    std::vector<int64_t> dims;
    for (const ffi::Tensor& input : inputs) dims.insert(dims.end(), input.shape().begin(), input.shape().end());
    try {
      std::vector<ffi::Tensor> outputs = call(std::min(kLargeBytes, memory_limit / 2));
      if (Exchange(std::nullopt)) empty_();
      return outputs;
    } catch (const ffi::Error& error) {
      if (error.message().find("RELAY_OPS_MEMORY_LIMIT") == std::string::npos) throw;
    }
    if (Exchange(dims) == dims) return call(memory_limit);
    empty_();
    std::vector<ffi::Tensor> outputs = call(memory_limit);
    empty_();
    return outputs;
  }

 private:
  using Dims = std::optional<std::vector<int64_t>>;
  static constexpr int64_t kLargeBytes = 128 << 20;

  // The dims of the last call, if it was large.
  Dims Exchange(Dims dims) {
    std::lock_guard<std::mutex> guard(lock_);
    std::swap(dims, last_large_);
    return dims;
  }

  ffi::Function empty_ = ffi::Function::GetGlobalRequired("vm.builtin.memory_manager.clear");
  std::mutex lock_;
  Dims last_large_;
};

// Safe to call from many threads. Everything is read at once, so the folder may change afterwards.
class Model {
 public:
  explicit Model(const std::string& folder, const Options& options = {}) : folder_(folder + "/"), options_(options) {
    if (options_.threads <= 0) options_.threads = DefaultThreads();
    ReadManifest();
    Object chosen = ChooseTarget();
    target_ = Text(chosen["name"]);
    if (options_.memory_limit <= 0) {
      options_.memory_limit = gpu_ ? Gpu("memory")(options_.device).cast<int64_t>()
                                   : sysconf(_SC_PAGESIZE) * sysconf(_SC_PHYS_PAGES) / 2;
    }
    std::string code = ReadChecked(Text(chosen["module"]));
    if (code.find("__TVMBackendParallelLaunch") != std::string::npos) ConfigureTvmPool();
    new_machine_ = Load(code)->GetFunction("vm_load_executable").value();
    // Before format 3, all targets took the same weights.
    if (manifest_.count("weights")) {
      ReadWeights("weights.bin", manifest_["weights"]);
    } else {
      Object weights = chosen["weights"].cast<Object>();
      ReadWeights(Text(weights["file"]), weights["tensors"]);
    }
    if (gpu_) {
      OnStream scope(*this, nullptr);
      weights_ = weights_.Map([&](ffi::Tensor weight) {
        return Gpu("lend")(Gpu("on_device")(weight), kDefaultStream).cast<ffi::Tensor>();
      });
      Gpu("synchronize")();
    }
  }

  const std::string& target() const { return target_; }

  // Takes the inputs in the manifest's order. The outputs stay valid after the model is gone.
  // On a GPU the work goes to `stream`, a cudaStream_t that must outlast the outputs. They stay there if an input is
  // there, and are else copied to the host. An input there must not be freed or changed until the stream has read it.
  std::vector<ffi::Tensor> Run(const std::vector<ffi::Tensor>& inputs, void* stream = nullptr) const {
    size_t wanted = manifest_["inputs"].cast<ffi::json::Array>().size();
    if (inputs.size() != wanted) {
      Fail(std::to_string(inputs.size()) + " inputs were given, but the model takes " + std::to_string(wanted));
    }
    if (gpu_) {
      OnStream scope(*this, stream);
      std::vector<ffi::Tensor> outputs = Call(inputs, options_.memory_limit);
      auto is_on_host = [](const ffi::Tensor& tensor) { return tensor.device().device_type == kDLCPU; };
      if (std::all_of(inputs.begin(), inputs.end(), is_on_host)) {
        for (ffi::Tensor& output : outputs) output = Gpu("on_host")(output).cast<ffi::Tensor>();
      }
      return outputs;
    }
    return pool_->Run([&](int64_t limit) { return Call(inputs, limit); }, inputs, options_.memory_limit);
  }

 private:
  using Object = ffi::json::Object;
  static constexpr int kFormat = 3, kPooledAllocator = 2, kDefaultStream = 1;

  struct OnStream {
    OnStream(const Model& model, void* stream) : leave(model.Gpu("leave")) {
      model.Gpu("enter")(model.options_.device, stream ? reinterpret_cast<int64_t>(stream) : kDefaultStream, nullptr);
    }
    ~OnStream() { leave(); }
    ffi::Function leave;
  };

  ffi::Function Gpu(const std::string& name) const { return (*gpu_)->GetFunction("cuda_" + name).value(); }

  std::vector<ffi::Tensor> Call(const std::vector<ffi::Tensor>& inputs, int64_t memory_limit) const {
    // A VM serves one thread at a time, and takes microseconds to make.
    ffi::Module machine = new_machine_().cast<ffi::Module>();
    machine->GetFunction("vm_initialization").value()(static_cast<int>(kDLCPU), 0, kPooledAllocator);
    std::vector<ffi::AnyView> arguments{weights_, options_.threads, memory_limit};
    arguments.insert(arguments.end(), inputs.begin(), inputs.end());
    ffi::Any result;
    machine->GetFunction("main").value().CallPacked(arguments.data(), static_cast<int>(arguments.size()), &result);
    if (auto single = result.as<ffi::Tensor>()) return {*single};
    auto several = result.cast<ffi::Array<ffi::Tensor>>();
    return {several.begin(), several.end()};
  }

  [[noreturn]] static void Fail(const std::string& message) { throw ffi::Error("RelayOpsError", message, ""); }
  static std::string Text(const ffi::Any& value) { return value.cast<std::string>(); }

  static int DefaultThreads() {
    const char* setting = getenv("TVM_NUM_THREADS");
    if (setting && atoi(setting) > 0) return atoi(setting);
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) Fail("the cores that this process may use cannot be read");
    return CPU_COUNT(&allowed);
  }

  // The modules of formats 1 and 2 launch on TVM's thread pool and not on ours. By default it has half of the cores,
  // pins its workers and the caller to them, and spins for 0.2 s when idle.
  static void ConfigureTvmPool() {
    setenv("TVM_NUM_THREADS", std::to_string(DefaultThreads()).c_str(), 0);
    setenv("TVM_BIND_THREADS", "0", 0);
    setenv("TVM_THREAD_POOL_SPIN_COUNT", "3000", 0);
  }

  static std::string Crc32(std::string_view content) {
    std::array<uint32_t, 256> table;
    for (uint32_t byte = 0; byte < 256; ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = (table[byte] >> 1) ^ (table[byte] & 1 ? 0xEDB88320u : 0);
    }
    uint32_t crc = ~0u;
    for (unsigned char byte : content) crc = (crc >> 8) ^ table[(crc ^ byte) & 255];
    char text[9];
    snprintf(text, sizeof text, "%08x", ~crc);
    return text;
  }

  // The file's bytes come after `room` others.
  std::string Read(const std::string& name, size_t room = 0) const {
    std::error_code error;
    size_t size = std::filesystem::file_size(folder_ + name, error);
    std::string content(error ? 0 : room + size, 0);
    if (error || !std::ifstream(folder_ + name, std::ios::binary).read(content.data() + room, size)) {
      Fail(folder_ + name + " cannot be read");
    }
    return content;
  }

  void Verify(const std::string& name, std::string_view content, const std::string& expected) const {
    if (Crc32(content) != expected) Fail(folder_ + name + " is damaged: its checksum is not the recorded one");
  }

  std::string ReadChecked(const std::string& name, size_t room = 0) const {
    std::string content = Read(name, room);
    Verify(name, std::string_view(content).substr(room), Text(manifest_["checksums"].cast<Object>()[ffi::String(name)]));
    return content;
  }

  // Kernels load vectors fastest from weights that start on a cache line.
  void ReadWeights(const std::string& name, const ffi::Any& tensors) {
    constexpr size_t kLine = 64;
    auto content = std::make_shared<std::string>(ReadChecked(name, kLine));
    char* start = content->data() + -reinterpret_cast<uintptr_t>(content->data()) % kLine;
    std::memmove(start, content->data() + kLine, content->size() - kLine);
    for (Object item : tensors.cast<ffi::Array<Object>>()) {
      const char* data = start + item["offset"].cast<int64_t>();
      weights_.push_back(View(data, item["shape"].cast<ffi::Array<int64_t>>(), Text(item["dtype"]), content));
    }
  }

  void ReadManifest() {
    std::string content = Read("manifest.json");
    ffi::String problem;
    manifest_ = ffi::json::Parse(content, &problem).as<Object>().value_or(Object());
    // Before the checksum, which a newer format may keep in another way.
    int64_t format = manifest_.Get("format").value_or(ffi::Any()).as<int64_t>().value_or(0);
    if (format > kFormat) {
      Fail(folder_ + " has format " + std::to_string(format) + ", and this program reads up to " +
           std::to_string(kFormat) + "; build it again with that folder's header");
    }
    Verify("manifest.json", content, Read("manifest.crc32").substr(0, 8));
  }

  Object ChooseTarget() {
    utsname system;
    uname(&system);
    if (Text(manifest_["machine"]) != system.machine) {
      Fail(folder_ + " holds code for " + Text(manifest_["machine"]) + ", and this machine is " + system.machine);
    }
    std::ifstream cpu("/proc/cpuinfo");
    std::string flags, reason = folder_ + " has no code for target '" + options_.target + "'";
    while (std::getline(cpu, flags) && flags.rfind("flags", 0) != 0) {
    }
    for (Object target : manifest_["targets"].cast<ffi::Array<Object>>()) {
      std::string kind = target.count("cuda_arch") ? "cuda" : "cpu";
      if (options_.target.empty()) options_.target = kind;
      if (options_.target != kind && options_.target != Text(target["name"])) continue;
      if (kind == "cuda") {
        if (!gpu_) gpu_ = LoadSupport(Text(target["support"]));
        int64_t arch = Gpu("arch")(options_.device).cast<int64_t>();
        if (target["cuda_arch"].cast<int64_t>() <= arch) return target;
        reason = "code for " + Text(target["name"]) + " cannot run on the GPU, which is sm_" + std::to_string(arch);
        continue;
      }
      std::string missing;
      for (std::string flag : target["cpu_flags"].cast<ffi::Array<ffi::String>>()) {
        if ((flags + " ").find(" " + flag + " ") == std::string::npos) missing += (missing.empty() ? "" : ", ") + flag;
      }
      if (missing.empty()) return target;
      reason = "code for " + Text(target["name"]) + " cannot run on this CPU, which lacks " + missing;
    }
    Fail(reason);
  }

  // Modules link to the first copy of a name that was loaded, so all must use that one.
  ffi::Module LoadSupport(const std::string& name) const {
    static std::mutex lock;
    static auto& loaded = *new std::map<std::string, ffi::Module>;
    std::string code = ReadChecked(name);
    std::lock_guard<std::mutex> guard(lock);
    if (!loaded.count(name)) loaded.emplace(name, Load(code));
    return loaded.at(name);
  }

  // From the bytes that were checked, which no one can then change under the running code.
  static ffi::Module Load(const std::string& code) {
    std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(memfd_create("relay-ops", MFD_CLOEXEC), "wb"), fclose);
    if (!file || fwrite(code.data(), 1, code.size(), file.get()) != code.size() || fflush(file.get())) {
      Fail("a compiled module cannot be copied to memory");
    }
    // dlopen hands back any library that it loaded by the same path, and descriptors are reused.
    std::string path = "/proc/self/fd/";
    std::random_device random;
    for (int bit = 0; bit < 96; ++bit) path += random() & 1 ? "./" : "/";
    path += std::to_string(fileno(file.get()));
    return ffi::Function::GetGlobalRequired("ffi.Module.load_from_file.so")(path, "so").cast<ffi::Module>();
  }

  std::string folder_, target_;
  Options options_;
  Object manifest_;
  std::optional<ffi::Module> gpu_;
  ffi::Function new_machine_;
  ffi::Array<ffi::Tensor> weights_;
  std::shared_ptr<PoolBound> pool_ = std::make_shared<PoolBound>();
};

}  // namespace relay_ops

#endif  // RELAY_OPS_HPP_
