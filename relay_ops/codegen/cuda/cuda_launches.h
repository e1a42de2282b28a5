// Part of cuda_support.c: launching kernels, one by one or a batch at a time.
//
// A launch costs the host more time than a small kernel takes. So a model's launches are held back in batches, and a
// batch whose kernels have been seen twice before becomes a CUDA graph. Later ones only change what differs in that.
#pragma once

#include "cuda_driver.h"

// Batches are short, so that the GPU runs one while the host makes the next.
enum { LEAST_LAUNCHES = 4, MAX_LAUNCHES = 24, MAX_SLOTS = 1024, PLAIN_RUNS = 2 };
// The graphs of one call, which may be a long loop, and of all.
enum { MAX_BATCHES = 64, MAX_GRAPHS = 1021 };
// Memory that a held launch may use cannot be given back before it.
enum { MAX_FREES = 64, MAX_UNFREED_BYTES = 16 << 20 };

typedef struct {
  CUkernel kernel;
  unsigned blocks, threads;
  int first_slot, slot_count;
} Launch;

typedef struct {
  int count, slot_count;
  Launch launches[MAX_LAUNCHES];
  int64_t slots[MAX_SLOTS];
} Batch;

typedef struct Held {
  Batch batch;
  uint64_t hash;
  int number;  // of the batch within its call
  int status;  // of a batch that was launched where no error could be returned
  int free_count;
  size_t unfreed_bytes;
  CUdeviceptr frees[MAX_FREES];
} Held;

typedef struct {
  Gpu* gpu;
  CUstream stream;
  int number, runs;
  Batch batch;  // as `ready` has it
  CUgraph graph;
  CUgraphExec ready;
  CUgraphNode nodes[MAX_LAUNCHES];
} Graph;
// By a hash. A thread takes one out while it uses it.
static Graph* graphs[MAX_GRAPHS];

static void point_at(void** arguments, int64_t* slots, int count) {
  for (int place = 0; place < count; ++place) arguments[place] = slots + place;
}

static int launch_now(const Launch* launch, int64_t* slots) {
  void* arguments[launch->slot_count];
  point_at(arguments, slots + launch->first_slot, launch->slot_count);
  return DRIVER(cuLaunchKernel, (CUfunction)launch->kernel, launch->blocks, 1, 1, launch->threads, 1, 1, 0,
                call->stream, arguments, NULL);
}

static Graph* exchange(Graph** place, Graph* graph) { return __atomic_exchange_n(place, graph, __ATOMIC_ACQ_REL); }

static void drop_graph(Graph* graph) {
  if (graph && graph->ready) driver.cuGraphExecDestroy(graph->ready);
  if (graph && graph->graph) driver.cuGraphDestroy(graph->graph);
  free(graph);
}

static void drop_all_graphs(void) {
  for (int place = 0; place < MAX_GRAPHS; ++place) drop_graph(exchange(graphs + place, NULL));
}

// A call's first batch picks a place, and the others follow it.
static Graph** place_for(Held* held) {
  if (!held->number) {
    held->hash = (uintptr_t)call->stream + (uintptr_t)call->gpu;
    for (int n = 0; n < held->batch.count; ++n) {
      held->hash = held->hash * 31 + (uintptr_t)held->batch.launches[n].kernel;
    }
  }
  return graphs + (held->hash % MAX_GRAPHS + held->number) % MAX_GRAPHS;
}

static int serves(const Graph* graph, const Held* held) {
  if (!graph || graph->gpu != call->gpu || graph->stream != call->stream || graph->number != held->number) return 0;
  const Batch *known = &graph->batch, *batch = &held->batch;
  int same = known->count == batch->count;
  for (int n = 0; same && n < batch->count; ++n) same = known->launches[n].kernel == batch->launches[n].kernel;
  return same;
}

// Adds the node to a graph that is not yet ready, and else changes it if it differs.
static int set_node(Graph* graph, Batch* batch, int n) {
  const Launch* launch = batch->launches + n;
  int64_t *slots = batch->slots + launch->first_slot, *known = graph->batch.slots + launch->first_slot;
  const size_t bytes = launch->slot_count * sizeof *slots;
  if (graph->ready && graph->batch.launches[n].blocks == launch->blocks && !memcmp(known, slots, bytes)) return 0;
  graph->batch.launches[n] = *launch;
  memcpy(known, slots, bytes);
  void* arguments[launch->slot_count];
  point_at(arguments, slots, launch->slot_count);
  CUDA_KERNEL_NODE_PARAMS node = {NULL, launch->blocks, 1, 1, launch->threads, 1, 1, 0, arguments,
                                  .kern = launch->kernel, .ctx = call->gpu->context};
  if (graph->ready) return DRIVER(cuGraphExecKernelNodeSetParams, graph->ready, graph->nodes[n], &node);
  return DRIVER(cuGraphAddKernelNode, graph->nodes + n, graph->graph, n ? graph->nodes + n - 1 : NULL, n > 0, &node);
}

static int launch_each(Batch* batch) {
  for (int n = 0; n < batch->count; ++n) CHECK(launch_now(batch->launches + n, batch->slots));
  return 0;
}

static int launch_as(Graph* graph, Batch* batch) {
  if (graph->runs < PLAIN_RUNS) return ++graph->runs, launch_each(batch);
  CHECK(!graph->ready && DRIVER(cuGraphCreate, &graph->graph, 0));
  for (int n = 0; n < batch->count; ++n) CHECK(set_node(graph, batch, n));
  CHECK(!graph->ready && DRIVER(cuGraphInstantiateWithFlags, &graph->ready, graph->graph, 0));
  return DRIVER(cuGraphLaunch, graph->ready, call->stream);
}

static int launch_batch(Held* held) {
  if (held->batch.count < LEAST_LAUNCHES || held->number == MAX_BATCHES) return launch_each(&held->batch);
  Graph **place = place_for(held), *graph = exchange(place, NULL);
  if (!serves(graph, held)) {
    drop_graph(graph);
    if (!(graph = malloc(sizeof *graph))) return fail("MemoryError", "out of memory");
    *graph = (Graph){call->gpu, call->stream, held->number, 0, held->batch};
  }
  int status = launch_as(graph, &held->batch);
  drop_graph(status ? graph : exchange(place, graph));
  return status;
}

static void forget_batch(Held* held) {
  while (held->free_count) driver.cuMemFreeAsync(held->frees[--held->free_count], call->stream);
  held->unfreed_bytes = held->batch.count = held->batch.slot_count = 0;
}

// Before anything else goes to the stream.
static int launch_held(void) {
  Held* held = call ? call->held : NULL;
  if (!held) return 0;
  held->status = held->status || launch_batch(held);
  held->number += held->batch.count >= LEAST_LAUNCHES && held->number < MAX_BATCHES;
  forget_batch(held);
  return -held->status;
}

static int launch_or_hold(CUkernel kernel, unsigned blocks, unsigned threads, int64_t* slots, int count) {
  Launch launch = {kernel, blocks, threads, 0, count};
  Batch* batch = call->held ? &call->held->batch : NULL;
  if (batch && batch->slot_count + count > MAX_SLOTS) CHECK(launch_held());
  if (!batch || count > MAX_SLOTS) return launch_now(&launch, slots);
  memcpy(batch->slots + (launch.first_slot = batch->slot_count), slots, count * sizeof *slots);
  batch->slot_count += count;
  batch->launches[batch->count++] = launch;
  return batch->count == MAX_LAUNCHES ? launch_held() : 0;
}

// Whether the memory will be freed after the held launches. If not, there are now none.
static int frees_later(const Gpu* gpu, CUdeviceptr address, size_t bytes, CUstream stream) {
  Held* held = call ? call->held : NULL;
  if (!held || !held->batch.count) return 0;
  int has_room = held->free_count < MAX_FREES && held->unfreed_bytes + bytes <= MAX_UNFREED_BYTES;
  if (!has_room || !gpu->pool || gpu != call->gpu || stream != call->stream) return launch_held(), 0;
  held->frees[held->free_count++] = address;
  held->unfreed_bytes += bytes;
  return 1;
}

static void stop_holding(void) {
  if (call->held) forget_batch(call->held);
  free(call->held);
  call->held = NULL;
}
