// A scope owns all that is made in it, and keeps its first error. Once it has one, what is asked of it does nothing and
// gives NULL or 0. So a step is checked only where its result is read, and no path can leak.

typedef struct Held {
  struct Held* earlier;
  void* item;
  void (*release)(void*);
} Held;

typedef struct Scope {
  Held* last;
  relay_ops_error* error;
} Scope;

// For when not even an error can be allocated.
PRIVATE relay_ops_error no_memory = {RELAY_OPS_NO_MEMORY, "this machine has too little free memory"};

__attribute__((format(printf, 3, 4))) PRIVATE void fail(Scope* scope, int kind, const char* format, ...) {
  if (scope->error) return;
  va_list values;
  va_start(values, format);
  int length = vsnprintf(NULL, 0, format, values);
  va_end(values);
  relay_ops_error* error = length < 0 ? NULL : (relay_ops_error*)malloc(sizeof *error + length + 1);
  scope->error = error ? error : &no_memory;
  if (!error) return;
  va_start(values, format);
  vsnprintf((char*)(error + 1), length + 1, format, values);
  va_end(values);
  error->kind = kind;
  error->message = (char*)(error + 1);
}

PRIVATE void free_error(relay_ops_error* error) {
  if (error != &no_memory) free(error);
}

// `item`, which is NULL if there was no memory for it, is now the scope's.
PRIVATE void* hold(Scope* scope, void* item, void (*release)(void*)) {
  Held* held = item && !scope->error ? (Held*)malloc(sizeof *held) : NULL;
  if (!held) {
    if (item) release(item);
    if (!scope->error) scope->error = &no_memory;
    return NULL;
  }
  held->earlier = scope->last;
  held->item = item;
  held->release = release;
  scope->last = held;
  return item;
}

// Zeros.
PRIVATE void* allocate(Scope* scope, size_t count, size_t size) { return hold(scope, calloc(count + 1, size), free); }

#define NEW(scope, Type, count) ((Type*)allocate(scope, count, sizeof(Type)))

// It is empty after an error.
__attribute__((format(printf, 2, 3))) PRIVATE const char* text(Scope* scope, const char* format, ...) {
  char* made = NULL;
  va_list values;
  va_start(values, format);
  if (vasprintf(&made, format, values) < 0) made = NULL;
  va_end(values);
  return hold(scope, made, free) ? made : "";
}

// That of `other` is now the scope's, unless it has one.
PRIVATE void take_error(Scope* scope, Scope* other) {
  if (scope->error) {
    free_error(other->error);
  } else {
    scope->error = other->error;
  }
  other->error = NULL;
}

PRIVATE void release_at(Held** place) {
  Held* held = *place;
  *place = held->earlier;
  held->release(held->item);
  free(held);
}

// Before its time.
PRIVATE void drop(Scope* scope, const void* item) {
  Held** place = &scope->last;
  while (*place && (*place)->item != item) place = &(*place)->earlier;
  if (*place) release_at(place);
}

// The latest goes first. It is taken by value, as it may lie in memory that it holds.
PRIVATE relay_ops_error* close_scope(Scope scope) {
  while (scope.last) release_at(&scope.last);
  return scope.error;
}
