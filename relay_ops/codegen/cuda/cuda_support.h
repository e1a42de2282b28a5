// What the host code of a module for a GPU calls in the support library.
#include <stdint.h>

// The machine code of some kernels, and the driver's handle to it once one has been launched.
typedef struct {
  const void* bytes;
  void* loaded;
} RelayOpsImage;

// `slots` hold the arguments, each in the first bytes of its own. The first is set to the launch's first block.
int relay_ops_launch(RelayOpsImage* image, const char* name, void** kernel, int64_t* slots, int64_t count,
                     int64_t blocks, int64_t threads);
void relay_ops_unload(RelayOpsImage* image);
void* relay_ops_take_scratch(int64_t bytes);
void relay_ops_drop_scratch(void* address);
