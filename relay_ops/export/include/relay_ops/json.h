// The JSON of a manifest. TVM has a parser, but is itself loaded from the folder that the manifest describes.

typedef struct Json {
  char kind;        // '{', '[' or '"'; '0' for a number, and else the first letter of null, true or false
  const char* key;  // in an object
  const char* text;
  int64_t number;
  size_t count;
  struct Json *first, *next;
} Json;

enum { kMaxJsonDepth = 80 };

#define EACH(item, json) for (const Json* item = (json) ? (json)->first : NULL; item; item = item->next)

// These three take NULL, so that what is missing is refused where it is needed.
PRIVATE const Json* member(const Json* object, const char* key) {
  EACH(item, object) if (item->key && !strcmp(item->key, key)) return item;
  return NULL;
}

PRIVATE const char* text_at(const Json* object, const char* key) {
  const Json* found = member(object, key);
  return found && found->text ? found->text : "";
}

PRIVATE int64_t number_at(const Json* object, const char* key) {
  const Json* found = member(object, key);
  return found ? found->number : 0;
}

// Whether the next character but for space is `wanted`, which is then passed.
PRIVATE bool accept_mark(char** at, char wanted) {
  *at += strspn(*at, " \t\r\n");
  if (**at != wanted) return false;
  ++*at;
  return true;
}

// Of the \uXXXX at `at`, or -1.
PRIVATE long code_unit(const char* at) {
  char digits[5] = {0};
  if (strncmp(at, "\\u", 2) || strspn(strncpy(digits, at + 2, 4), "0123456789abcdefABCDEF") < 4) return -1;
  return strtol(digits, NULL, 16);
}

PRIVATE char* put_utf8(char* to, long code) {
  int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  *to++ = (char)(more ? (0xFF80 >> more) | (code >> (6 * more)) : code);
  while (more--) *to++ = (char)(0x80 | ((code >> (6 * more)) & 0x3F));
  return to;
}

// It is decoded where it lies, as no escape is shorter than what it stands for.
PRIVATE const char* parse_string(char** at) {
  static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  if (!accept_mark(at, '"')) return NULL;
  char *start = *at, *from = start, *to = start;
  while (*from != '"') {
    long code = code_unit(from);
    if (code >= 0) {
      long low = code_unit(from += 6);
      if (code >> 10 == 0xD800 >> 10 && low >> 10 == 0xDC00 >> 10) {
        code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
        from += 6;
      }
      to = put_utf8(to, code);
    } else if (*from == '\\') {
      const char* escape = from[1] ? strchr(escapes, from[1]) : NULL;
      if (!escape) return NULL;
      *to++ = meanings[escape - escapes];
      from += 2;
    } else if (*from) {
      *to++ = *from++;
    } else {
      return NULL;
    }
  }
  *to = 0;
  *at = from + 1;
  return start;
}

// NULL if it is not JSON. The text is changed, and must outlast the result.
PRIVATE Json* parse_json(Scope* scope, char** at, int depth) {
  Json* json = depth < kMaxJsonDepth ? NEW(scope, Json, 1) : NULL;
  if (!json) return NULL;
  json->kind = accept_mark(at, '{') ? '{' : accept_mark(at, '[') ? '[' : **at;
  if (json->kind == '"') return (json->text = parse_string(at)) ? json : NULL;
  if (json->kind != '{' && json->kind != '[') {
    size_t length = strspn(*at, "+-.0123456789Eaeflnrstu");
    if (!strchr("ntf", json->kind)) json->kind = '0';
    json->number = strtoll(*at, NULL, 10);
    *at += length;
    return length ? json : NULL;
  }
  char end = json->kind == '{' ? '}' : ']';
  for (Json** place = &json->first; !accept_mark(at, end); place = &(*place)->next) {
    const char* key = NULL;
    if (json->count++ && !accept_mark(at, ',')) return NULL;
    if (json->kind == '{' && !((key = parse_string(at)) && accept_mark(at, ':'))) return NULL;
    if (!(*place = parse_json(scope, at, depth + 1))) return NULL;
    (*place)->key = key;
  }
  return json;
}
