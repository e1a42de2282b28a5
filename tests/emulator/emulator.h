// Between emulated kernels and the emulated driver.

// What memory holds before it is written: NaN as any float, and -1 as an integer.
const int kPoison = 0xff;

// Memory that a kernel may touch, from `low` to `high` bytes past `start`.
struct Region {
  char* start;
  long low, high;
  const char* kind;
  struct Use* uses;  // of each byte, for shared memory
};

struct Kernel {
  void (*run)(void* const* arguments);
  int threads;
  const char* signature;  // a letter for each argument: 'p' for a pointer, which `run` gets as a Region
};

// One thread's registers in an `mma.sync`.
struct Fragments {
  enum Type { kF16, kS8, kU8, kTF32 } a_type, b_type;
  unsigned a[4], b[2], c[4];
};

extern "C" {
extern struct Place {
  int block, thread;
} emulator_place;
// An access must be aligned to its size.
void* emulator_access(const Region* region, long offset, long bytes, int writes);
const Region* emulator_shared(int line, long bytes);
void emulator_barrier(int line);
int emulator_shuffle(int word, int lanes);
void emulator_mma(int line, Fragments* own);
}
