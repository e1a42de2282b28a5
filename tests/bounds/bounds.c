// What kernels call in a build that checks bounds. One model runs at a time, on any number of threads.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BLOCKS = 4096, STACK_BYTES = 8 << 20 };

typedef struct {
  char* volatile start;
  int64_t bytes;
} Block;

// The running kernel's tensors and scratch.
static Block blocks[MOST_BLOCKS];
static volatile int block_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char* kernel;
// An access that is out of bounds goes here, so that the process lives to report it.
static _Alignas(64) char sink[4096];

char bounds_fault[512];

static void report(const char* what, int64_t offset, int64_t bytes, int64_t size) {
  pthread_mutex_lock(&lock);
  if (!bounds_fault[0]) {
    snprintf(bounds_fault, sizeof bounds_fault, "%.300s: a %s of %ld bytes at %ld is outside a block of %ld", kernel,
             what, bytes, offset, size);
  }
  pthread_mutex_unlock(&lock);
}

void bounds_enter(const char* name) {
  kernel = name;
  block_count = 0;
}

void bounds_open(char* start, int64_t bytes) {
  pthread_mutex_lock(&lock);
  int slot = 0;
  while (slot < block_count && blocks[slot].start) slot++;
  if (slot == MOST_BLOCKS) abort();
  blocks[slot].bytes = bytes;
  blocks[slot].start = start;
  if (slot == block_count) block_count++;
  pthread_mutex_unlock(&lock);
}

// Scratch starts as NaN, so that a result which depends on what was never written shows it.
void* bounds_aligned_alloc(int64_t alignment, int64_t bytes) {
  char* start = aligned_alloc(alignment, bytes);
  if (start) bounds_open(memset(start, 0xff, bytes), bytes);
  return start;
}

void bounds_free(char* start) {
  for (int slot = 0; slot < block_count; slot++) {
    if (blocks[slot].start == start) blocks[slot].start = NULL;
  }
  free(start);
}

// Tensors lie side by side, so an access must stay in the block that starts at its pointer's `origin`.
// A pointer that was made from an address has no such block, and may reach any, or the stack.
static int allows(const char* what, char* origin, char* first, int64_t bytes) {
  int64_t own_size = -1;
  int in_another = 0;
  for (int slot = 0; slot < block_count; slot++) {
    char* start = blocks[slot].start;
    int inside = start && first >= start && first + bytes <= start + blocks[slot].bytes;
    if (start == origin && inside) return 1;
    if (start == origin) own_size = blocks[slot].bytes;
    in_another |= inside;
  }
  char* frame = __builtin_frame_address(0);
  if (own_size < 0 && (in_another || (first > frame && first < frame + STACK_BYTES))) return 1;
  report(what, first - origin, bytes, own_size);
  return 0;
}

// The index to use for lanes `low` to `high` of a vector at `at`. An array on the stack gives its `length`.
int64_t bounds_index(int64_t stores, char* origin, int64_t length, int64_t item, int64_t at, int64_t low, int64_t high) {
  const char* what = stores ? "store" : "load";
  if (low >= high) return at;
  if (length < 0) {
    if (allows(what, origin, origin + (at + low) * item, (high - low) * item)) return at;
  } else if (at + low >= 0 && at + high <= length) {
    return at;
  } else {
    report(what, (at + low) * item, (high - low) * item, length * item);
  }
  return (sink - origin) / item;
}

void* bounds_memset(char* to, int value, int64_t bytes) {
  return !bytes || allows("memset", sink, to, bytes) ? memset(to, value, bytes) : to;
}

void* bounds_memcpy(char* to, char* from, int64_t bytes) {
  int allowed = !bytes || (allows("memcpy", sink, to, bytes) && allows("memcpy", sink, from, bytes));
  return allowed ? memcpy(to, from, bytes) : to;
}
