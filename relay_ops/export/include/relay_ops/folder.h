// Reading a folder's files, each against its checksum.

enum { kFormat = 3, kCacheLine = 64 };

typedef struct Folder {
  const char* path;
  const Json* manifest;
} Folder;

// A 0 follows them. They start on a cache line, from where kernels load weights fastest.
typedef struct Bytes {
  char* data;
  size_t size;
} Bytes;

PRIVATE Bytes read_file(Scope* scope, const Folder* folder, const char* name) {
  Bytes bytes = {NULL, 0};
  const char* path = text(scope, "%s/%s", folder->path, name);
  if (scope->error) return bytes;
  struct stat status;
  // A pipe could keep `fopen` waiting.
  const char* problem = stat(path, &status) ? strerror(errno) : S_ISREG(status.st_mode) ? NULL : "it is not a file";
  FILE* file = problem ? NULL : fopen(path, "rbe");
  if (!file) {
    fail(scope, RELAY_OPS_BAD_FOLDER, "%s cannot be read: %s", path, problem ? problem : strerror(errno));
    return bytes;
  }
  bytes.data = (char*)hold(scope, aligned_alloc(kCacheLine, (status.st_size / kCacheLine + 1) * kCacheLine), free);
  if (bytes.data) bytes.data[bytes.size = fread(bytes.data, 1, status.st_size, file)] = 0;
  fclose(file);
  return bytes;
}

PRIVATE uint32_t crc32_of(Bytes bytes) {
  uint32_t table[256], crc = ~0u;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit) table[byte] = (table[byte] >> 1) ^ (table[byte] & 1 ? 0xEDB88320u : 0);
  }
  for (size_t place = 0; place < bytes.size; ++place) crc = (crc >> 8) ^ table[(crc ^ bytes.data[place]) & 255];
  return ~crc;
}

PRIVATE void verify(Scope* scope, const Folder* folder, const char* name, uint32_t crc, const char* recorded) {
  if (scope->error || !strncmp(text(scope, "%08x", crc), recorded, 8)) return;
  fail(scope, RELAY_OPS_BAD_FOLDER, "%s/%s is damaged: its checksum is not the recorded one", folder->path, name);
}

PRIVATE Bytes read_checked(Scope* scope, const Folder* folder, const char* name) {
  Bytes bytes = read_file(scope, folder, name);
  verify(scope, folder, name, crc32_of(bytes), text_at(member(folder->manifest, "checksums"), name));
  return bytes;
}

PRIVATE Folder open_folder(Scope* scope, const char* path) {
  Folder folder = {path, NULL};
  Bytes bytes = read_file(scope, &folder, "manifest.json");
  uint32_t crc = crc32_of(bytes);
  folder.manifest = parse_json(scope, &bytes.data, 0);
  if (!folder.manifest) fail(scope, RELAY_OPS_BAD_FOLDER, "%s/manifest.json is damaged: it is not JSON", path);
  if (strcmp(text_at(folder.manifest, "product"), "relay-ops") || member(folder.manifest, "pack")) {
    fail(scope, RELAY_OPS_BAD_FOLDER, "%s is not a model that relay-ops exported", path);
  }
  // Before the checksum, which a newer format may keep in another way.
  long long format = number_at(folder.manifest, "format");
  if (format > kFormat) {
    fail(scope, RELAY_OPS_BAD_FOLDER,
         "%s has format %lld, and this program reads up to %d; build it again with that folder's headers", path, format,
         kFormat);
  }
  verify(scope, &folder, "manifest.json", crc, read_file(scope, &folder, "manifest.crc32").data);
  return folder;
}

PRIVATE void close_descriptor(void* file) { fclose((FILE*)file); }

// A path to a file's checked bytes, which no one can then change under the running code. It lasts as `scope` does.
PRIVATE const char* checked_copy(Scope* scope, Bytes bytes) {
  if (scope->error) return "";
  int descriptor = memfd_create("relay-ops", MFD_CLOEXEC);
  FILE* file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
  if (!file && descriptor >= 0) close(descriptor);
  // dlopen hands back any library that it loaded by the same path, and descriptors are reused.
  unsigned char bits[96];
  bool is_written = file && hold(scope, file, close_descriptor) && getentropy(bits, sizeof bits) == 0 &&
                    fwrite(bytes.data, 1, bytes.size, file) == bytes.size && fflush(file) == 0;
  if (!is_written) {
    fail(scope, RELAY_OPS_FAILED, "compiled code cannot be copied to memory: %s", strerror(errno));
    return "";
  }
  char unique[2 * sizeof bits + 1] = {0};
  for (size_t place = 0; place < sizeof bits; ++place) strcat(unique, bits[place] & 1 ? "./" : "/");
  return text(scope, "/proc/self/fd/%s%d", unique, descriptor);
}
