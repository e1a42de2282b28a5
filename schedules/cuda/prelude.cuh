// All that generated device code names. It includes no header, as cuda_fp16.h alone takes longer to compile than
// most kernels.
typedef signed char int8_t;
typedef unsigned char uchar, uint8_t;
typedef short int16_t;
typedef unsigned short ushort, uint16_t;
typedef int int32_t;
typedef unsigned int uint, uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
typedef __int128 int128_t;
typedef float float32_t;
typedef double float64_t;

#define INLINE __device__ __forceinline__

template <class To, class From>
INLINE To reinterpret(From value) {
  static_assert(sizeof(To) == sizeof(From), "");
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

#ifdef __CUDACC__  // What takes a GPU's instructions.
INLINE int block_number() { return blockIdx.x; }
INLINE int thread_number() { return threadIdx.x; }

INLINE ushort narrow_to_half(float value) {
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

INLINE float widen_half(ushort bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

INLINE uint byte_of(uint word, int number) { return __byte_perm(word, 0, 0x4440 + number); }

// Truncates and clamps, with 0 for NaN.
INLINE uchar saturate_to_byte(float value) {
  uint result;
  asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(result) : "f"(value));
  return result;
}

template <int Bytes> struct Word;
template <> struct Word<1> { typedef uchar Type; };
template <> struct Word<2> { typedef ushort Type; };
template <> struct Word<4> { typedef uint Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };

template <int Bytes, int WordBytes, class To, class From>
INLINE void move_bytes(To* to, int64_t to_index, const From* from, int64_t from_index) {
  typedef typename Word<WordBytes>::Type Type;
#pragma unroll
  for (int i = 0; i < Bytes / WordBytes; ++i) ((Type*)(to + to_index))[i] = ((const Type*)(from + from_index))[i];
}

// To global memory. nvcc would split a plain store of a vector to share its parts with stores in another branch.
INLINE void store_word(uint4* to, uint4 word) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
               ::"l"(to), "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w));
}
INLINE void store_word(uint2* to, uint2 word) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(word.x), "r"(word.y));
}
template <class T>
INLINE void store_word(T* to, T word) { *to = word; }

template <int Bytes, int WordBytes, class To, class From>
INLINE void store_bytes(To* to, int64_t to_index, const From* from, int64_t from_index) {
  typedef typename Word<WordBytes>::Type Type;
#pragma unroll
  for (int i = 0; i < Bytes / WordBytes; ++i) {
    store_word((Type*)(to + to_index) + i, ((const Type*)(from + from_index))[i]);
  }
}

INLINE void raise_to(int64_t* memory, int64_t at, int64_t value) { atomicMax((long long*)memory + at, value); }

#define DOT4(A, B, types)                                                      \
  INLINE int dot4(A a, B b, int total) {                                       \
    asm("dp4a." types " %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));      \
    return total;                                                              \
  }
DOT4(int, int, "s32.s32")
DOT4(int, uint, "s32.u32")
DOT4(uint, int, "u32.s32")
DOT4(uint, uint, "u32.u32")

// For sm_80 and later. Integer sums wrap. It is volatile so that it is never moved into a branch that splits a warp.
#define WORD(value) "r"(reinterpret<uint>(value))
#define WARP_MMA(Sum, sum, A, B, shape, types)                                                                       \
  INLINE void warp_mma(Sum* sums, int64_t upper, int64_t lower, A a0, A a1, A a2, A a3, B b0, B b1) {                \
    asm volatile("mma.sync.aligned." shape ".row.col." types                                                         \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                  \
                 : sum(sums[upper]), sum(sums[upper + 1]), sum(sums[lower]), sum(sums[lower + 1])                    \
                 : WORD(a0), WORD(a1), WORD(a2), WORD(a3), WORD(b0), WORD(b1));                                      \
  }
WARP_MMA(float, "+f", float, float, "m16n8k8", "f32.tf32.tf32.f32")
WARP_MMA(float, "+f", uint, uint, "m16n8k16", "f32.f16.f16.f32")
WARP_MMA(int, "+r", int, int, "m16n8k32", "s32.s8.s8.s32")
WARP_MMA(int, "+r", int, uint, "m16n8k32", "s32.s8.u8.s32")
WARP_MMA(int, "+r", uint, int, "m16n8k32", "s32.u8.s8.s32")
WARP_MMA(int, "+r", uint, uint, "m16n8k32", "s32.u8.u8.s32")
#endif

// Each operation is done in float and rounded, as on x86. Comparisons go through the conversion.
struct half {
  ushort bits;
  half() = default;
  template <class T>
  INLINE explicit half(T value) : bits(narrow_to_half(float(value))) {}
  INLINE operator float() const { return widen_half(bits); }
};
typedef half float16_t;
INLINE half operator+(half a, half b) { return half(float(a) + float(b)); }
INLINE half operator-(half a, half b) { return half(float(a) - float(b)); }
INLINE half operator*(half a, half b) { return half(float(a) * float(b)); }
INLINE half operator/(half a, half b) { return half(float(a) / float(b)); }
#define __float2half_rn half

#define CUDART_INF_F reinterpret<float>(0x7f800000)
#define CUDART_NAN_F reinterpret<float>(0x7fc00000)

// The second operand where either is NaN, as on x86. CUDA's own give the one that is not.
template <class A, class B>
INLINE A lesser(A a, B b) { return a < A(b) ? a : A(b); }
template <class A, class B>
INLINE A greater(A a, B b) { return a > A(b) ? a : A(b); }
#define min lesser
#define max greater

template <class T>
INLINE T floor_divide(T a, T b) { return a / b - (a % b != 0 && (a % b < 0) != (b < 0)); }
template <class T>
INLINE T floor_modulo(T a, T b) { return a - floor_divide(a, b) * b; }

template <class T>
INLINE uint64_t zero_extended(T value) { return uint64_t(value) & (~uint64_t(0) >> (64 - 8 * sizeof(T))); }
template <class T>
INLINE T bits_popcount(T value) { return __popcll(zero_extended(value)); }
template <class T>
INLINE int bits_clz(T value) { return __clzll(zero_extended(value)) - (64 - 8 * sizeof(T)); }

template <class T>
INLINE T shuffle_xor(T value, int lanes) {
  int words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (int& word : words) word = __shfl_xor_sync(~0u, word, lanes);
  memcpy(&value, words, sizeof value);
  return value;
}
