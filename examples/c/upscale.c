// Enlarges a small image with an exported model, at a size and a scale chosen at run time. From this folder:
//
//   relay-ops build ../cpp/upscale.relay -o deploy
//   cc -Ideploy/include upscale.c deploy/include/relay_ops/relay_ops.c -o upscale -ldl
//   ./upscale deploy 2 3 1.5
#include <relay_ops.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMaxSide = 4096 };

static relay_ops_error* upscale(relay_ops_model* model, float* pixels, int64_t height, int64_t width, float scale) {
  const int64_t shape[] = {1, 1, height, width};
  const relay_ops_tensor inputs[] = {
      {.name = "image", .dtype = "float32", .rank = 4, .shape = shape, .data = pixels},
      {.name = "scale", .dtype = "float32", .data = &scale},
  };
  relay_ops_results* results;
  relay_ops_error* error = relay_ops_run(model, inputs, 2, &results);
  if (error) return error;

  const relay_ops_tensor* image = &results->tensors[0];
  const float* value = image->data;
  for (int64_t row = 0; row < image->shape[2]; ++row) {
    for (int64_t column = 0; column < image->shape[3]; ++column) printf("%.9g ", *value++);
    putchar('\n');
  }
  fprintf(stderr, "ran on %s\n", model->target);
  relay_ops_free_results(results);
  return NULL;
}

int main(int argc, char** argv) {
  const long height = argc > 4 ? atol(argv[2]) : 0, width = argc > 4 ? atol(argv[3]) : 0;
  if (argc > 6 || height < 1 || width < 1 || height > kMaxSide || width > kMaxSide) {
    fprintf(stderr, "usage: upscale FOLDER HEIGHT WIDTH SCALE [TARGET], with sides from 1 to %d\n", kMaxSide);
    return 2;
  }
  float* pixels = malloc(height * width * sizeof *pixels);
  if (!pixels) return 1;
  for (long place = 0; place < height * width; ++place) pixels[place] = place;

  const relay_ops_options options = {.target = argv[5]};
  relay_ops_model* model;
  relay_ops_error* error = relay_ops_load(argv[1], &options, &model);
  if (!error) error = upscale(model, pixels, height, width, strtof(argv[4], NULL));

  // A refused input, a damaged folder, or a CPU that lacks the instructions.
  const int status = error != NULL;
  if (error) fprintf(stderr, "upscale: %s\n", error->message);
  relay_ops_free_error(error);
  relay_ops_free_model(model);
  free(pixels);
  return status;
}
