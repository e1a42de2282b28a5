// What device code sees in the emulator, in place of the parts of prelude.cuh that take a GPU's instructions.
// Every pointer and array becomes a Memory, so that the driver hears of each access.
#include "emulator.h"

#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __syncthreads() emulator_barrier(__LINE__)
#define __shfl_xor_sync(mask, word, lanes) emulator_shuffle(word, lanes)
#define __popcll __builtin_popcountll
#define __clzll(bits) ((bits) ? __builtin_clzll(bits) : 64)
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))
#define memcpy __builtin_memcpy
#define block_number() emulator_place.block
#define thread_number() emulator_place.thread

// <math.h> would take longer to compile than most kernels.
#define UNARY(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
#define BINARY(name) extern "C" float name##f(float, float) noexcept; extern "C" double name(double, double) noexcept;
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(ceil) UNARY(cos) UNARY(cosh)
UNARY(erf) UNARY(exp) UNARY(exp10) UNARY(exp2) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log) UNARY(log10)
UNARY(log1p) UNARY(log2) UNARY(nearbyint) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(nextafter) BINARY(pow)
#define fmaf __builtin_fmaf
#define fma __builtin_fma

inline unsigned short narrow_to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
inline float widen_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned byte_of(unsigned word, int number) { return word >> 8 * number & 255; }
inline unsigned char saturate_to_byte(float value) { return value >= 255 ? 255 : value > 0 ? int(value) : 0; }

template <class A, class B>
int dot4(A a, B b, int total) {
  for (int shift = 24; shift >= 0; shift -= 8) total += unsigned(int(A(a << shift) >> 24) * int(B(b << shift) >> 24));
  return total;
}

template <class T>
struct Written {
  const Region* region;
  __forceinline__ T& operator[](long at) const { return *(T*)emulator_access(region, at * sizeof(T), sizeof(T), 1); }
};

template <class T>
struct Memory {
  const Region* region;
  __forceinline__ T operator[](long at) const { return *(T*)emulator_access(region, at * sizeof(T), sizeof(T), 0); }
  __forceinline__ Written<T> written() const { return {region}; }
};

template <int Bytes, int WordBytes, class To, class From>
void move_bytes(Memory<To> to, long to_index, Memory<From> from, long from_index) {
  for (long done = 0; done < Bytes; done += WordBytes) {
    const void* word = emulator_access(from.region, from_index * sizeof(From) + done, WordBytes, 0);
    memcpy(emulator_access(to.region, to_index * sizeof(To) + done, WordBytes, 1), word, WordBytes);
  }
}

#define store_bytes move_bytes

inline Fragments::Type type_in(float word, float sum) { return Fragments::kTF32; }
inline Fragments::Type type_in(unsigned word, float sum) { return Fragments::kF16; }
inline Fragments::Type type_in(int word, int sum) { return Fragments::kS8; }
inline Fragments::Type type_in(unsigned word, int sum) { return Fragments::kU8; }

template <class Sum, class A, class B>
void mma_at(int line, Memory<Sum> sums, long upper, long lower, A a0, A a1, A a2, A a3, B b0, B b1) {
  const auto bits = [](auto word) { return __builtin_bit_cast(unsigned, word); };
  const long places[] = {upper, upper + 1, lower, lower + 1};
  Fragments own = {type_in(a0, Sum()), type_in(b0, Sum()), {bits(a0), bits(a1), bits(a2), bits(a3)},
                   {bits(b0), bits(b1)}};
  for (int i = 0; i < 4; ++i) own.c[i] = bits(sums[places[i]]);
  emulator_mma(line, &own);
  for (int i = 0; i < 4; ++i) sums.written()[places[i]] = __builtin_bit_cast(Sum, own.c[i]);
}
#define warp_mma(...) mma_at(__LINE__, __VA_ARGS__)

inline void raise_to(Memory<long> memory, long at, long value) {
  if (memory[at] < value) memory.written()[at] = value;
}

#define LOCAL(T, name, count)                                                                                  \
  alignas(16) char name##_bytes[sizeof(T) * count];                                                            \
  __builtin_memset(name##_bytes, kPoison, sizeof name##_bytes);                                                \
  const Region name##_region = {name##_bytes, 0, sizeof name##_bytes, "registers"};                            \
  const Memory<T> name = {&name##_region}
#define SHARED(T, name, count) const Memory<T> name = {emulator_shared(__LINE__, sizeof(T) * count)}
