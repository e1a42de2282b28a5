// Runs one block of an emulated kernel. Each thread is a fiber, which runs until it must wait for others.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <map>
#include <string>
#include <vector>

#include "emulator.h"
#include "mma.h"

// Who last read and wrote a byte of shared memory, and between which barriers.
struct Use {
  int read_phase = -1, reader, write_phase = -1, writer;
};
Place emulator_place;

namespace {

const int kWarp = 32, kMaxThreads = 1024, kSeveral = -1;
const long kMaxSharedBytes = 48 << 10, kStackBytes = 256 << 10;

struct Fiber {
  enum { kReady, kAtBarrier, kAtShuffle, kAtMma, kDone } state;
  int line, word, lanes;
  jmp_buf resume;
};

struct Shared {
  std::vector<char> bytes;
  std::vector<Use> uses;
  Region region;
};

Fiber fibers[kMaxThreads];
Fragments fragments[kMaxThreads];
char* stacks[kMaxThreads];
jmp_buf scheduler;
const Kernel* running;
void* const* running_arguments;
std::map<int, Shared> shared;
int phase;
std::string fault;

__attribute__((format(printf, 1, 2))) void report(const char* format, ...) {
  char text[400];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  if (fault.empty()) fault = text;
}

void pause_thread(decltype(Fiber::state) state) {
  Fiber& fiber = fibers[emulator_place.thread];
  fiber.state = state;
  if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void run_thread() {
  running->run(running_arguments);
  pause_thread(Fiber::kDone);
}

// Where each fiber starts. A context makes a system call at each switch, so it only enters the stack once.
jmp_buf entries[kMaxThreads];
void enter_stack() {
  if (!_setjmp(entries[emulator_place.thread])) _longjmp(scheduler, 1);
  run_thread();
}

void switch_to(int thread, jmp_buf place) {
  emulator_place.thread = thread;
  if (!stacks[thread] && !_setjmp(scheduler)) {
    ucontext_t context;
    getcontext(&context);
    stacks[thread] = (char*)mmap(0, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    context.uc_stack = {stacks[thread], 0, kStackBytes};
    makecontext(&context, enter_stack, 0);
    setcontext(&context);
  }
  if (!_setjmp(scheduler)) _longjmp(place, 1);
}

// Lets each warp go on whose threads have all come to a shuffle.
bool finish_shuffles(int threads) {
  bool any = false;
  for (int first = 0; first < threads; first += kWarp) {
    Fiber* warp = fibers + first;
    int waiting = 0, words[kWarp];
    for (int lane = 0; lane < kWarp && first + lane < threads; ++lane) {
      waiting += warp[lane].state == Fiber::kAtShuffle;
      words[lane] = warp[lane].word;
    }
    if (waiting && waiting < kWarp) report("only %d threads of a warp reach a shuffle", waiting);
    for (int lane = 0; lane < kWarp && waiting == kWarp; ++lane, any = true) {
      warp[lane].word = words[lane ^ warp[lane].lanes];
      warp[lane].state = Fiber::kReady;
    }
  }
  return any;
}

// The same for an mma, which must be the very same instruction in all of them.
bool finish_mmas(int threads) {
  bool any = false;
  for (int first = 0; first < threads; first += kWarp) {
    Fiber* warp = fibers + first;
    int waiting = 0, line = 0;
    for (int lane = 0; lane < kWarp && first + lane < threads; ++lane) {
      if (warp[lane].state != Fiber::kAtMma) continue;
      if (!waiting) line = warp[lane].line;
      waiting += warp[lane].line == line;
    }
    if (waiting && waiting < kWarp) report("only %d threads of a warp reach the same mma", waiting);
    if (waiting < kWarp) continue;
    emulator_mma_of_warp(fragments + first);
    for (int lane = 0; lane < kWarp; ++lane) warp[lane].state = Fiber::kReady;
    any = true;
  }
  return any;
}

void run_block(const Kernel* kernel, void* const* arguments, int block, int threads) {
  running = kernel, running_arguments = arguments, emulator_place.block = block;
  shared.clear();
  for (int thread = 0; thread < threads && fault.empty(); ++thread) switch_to(thread, entries[thread]);
  while (fault.empty()) {
    if (!finish_shuffles(threads) && !finish_mmas(threads)) {
      for (int thread = 1; thread < threads; ++thread) {
        const Fiber &first = fibers[0], &other = fibers[thread];
        if (other.state != first.state || (first.state == Fiber::kAtBarrier && other.line != first.line)) {
          return report("threads 0 and %d of block %d do not reach the same barrier", thread, block);
        }
      }
      if (fibers[0].state == Fiber::kDone) return;
      ++phase;
      for (int thread = 0; thread < threads; ++thread) fibers[thread].state = Fiber::kReady;
    }
    for (int thread = 0; thread < threads && fault.empty(); ++thread) {
      if (fibers[thread].state == Fiber::kReady) switch_to(thread, fibers[thread].resume);
    }
  }
}

// Several threads may write a byte between two barriers only if none reads it.
bool races(Use& use, bool writes) {
  int thread = emulator_place.thread;
  bool read_by_other = use.read_phase == phase && use.reader != thread;
  bool written_by_other = use.write_phase == phase && use.writer != thread;
  if (writes) {
    use.write_phase = phase, use.writer = written_by_other ? kSeveral : thread;
  } else {
    use.read_phase = phase, use.reader = read_by_other ? kSeveral : thread;
  }
  return writes ? read_by_other : written_by_other;
}

}  // namespace

void* emulator_access(const Region* region, long offset, long bytes, int writes) {
  const char* wrong = nullptr;
  if (offset < region->low || offset > region->high - bytes) {
    wrong = "out of bounds";
  } else if (long(region->start + offset) & (bytes - 1)) {
    wrong = "misaligned";
  }
  for (long byte = 0; region->uses && !wrong && byte < bytes; ++byte) {
    if (races(region->uses[offset + byte], writes)) wrong = "a race, with no barrier between it and another thread";
  }
  if (!wrong) return region->start + offset;
  report("%s: thread %d of block %d %s %ld bytes at %ld of the %ld of its %s", wrong, emulator_place.thread,
         emulator_place.block, writes ? "writes" : "reads", bytes, offset - region->low, region->high - region->low,
         region->kind);
  _longjmp(scheduler, 1);
}

const Region* emulator_shared(int line, long bytes) {
  Shared& array = shared[line];
  if (array.bytes.empty()) {
    array.bytes.assign(bytes, kPoison);
    array.uses.resize(bytes);
    array.region = {array.bytes.data(), 0, bytes, "shared memory", array.uses.data()};
    long total = 0;
    for (const auto& entry : shared) total += entry.second.bytes.size();
    if (total > kMaxSharedBytes) report("a block has %ld bytes of shared memory", total);
  }
  return &array.region;
}

void emulator_barrier(int line) {
  fibers[emulator_place.thread].line = line;
  pause_thread(Fiber::kAtBarrier);
}

int emulator_shuffle(int word, int lanes) {
  Fiber& fiber = fibers[emulator_place.thread];
  fiber.word = word, fiber.lanes = lanes;
  pause_thread(Fiber::kAtShuffle);
  return fiber.word;
}

void emulator_mma(int line, Fragments* own) {
  fibers[emulator_place.thread].line = line;
  fragments[emulator_place.thread] = *own;
  pause_thread(Fiber::kAtMma);
  *own = fragments[emulator_place.thread];
}
