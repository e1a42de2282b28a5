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

extern "C" __global__ void __launch_bounds__(128) k34829ce3eac32efe688dc54c(int64_t first_block, uint v, uint64_t v_1, int64_t v_2, int64_t v_3, int64_t v_4, uint v_5, uint64_t v_6, int64_t v_7, int64_t scalar, float v_8, int64_t scalar_1, int64_t scalar_2, int64_t scalar_3, float v_9, int64_t v_10, float* __restrict__ v_11, float* __restrict__ v_12, float* __restrict__ v_13) {
  int64_t v_14 = (first_block + ((int64_t)block_number()));
  int v_15 = thread_number();
  int v_16 = ((int)v_14);
  int v_17 = ((int)((((uint64_t)((uint)v_16)) * ((uint64_t)v)) >> v_1));
  int v_18 = (v_16 - (v_17 * ((int)v_2)));
  int v_19 = ((int)(((uint)v_15) / (uint)32));
  int v_20 = (v_15 - (v_19 * 32));
  int v_21 = (((((v_17 * 4) + v_19) * (32 - ((int)v_3))) + v_20) - ((int)v_3));
  bool v_22 = ((v_20 >= ((int)v_3)) && (v_21 < ((int)v_4)));
  int v_23 = max(min(v_21, (((int)v_4) - 1)), 0);
  int v_24 = ((int)((((uint64_t)((uint)v_23)) * ((uint64_t)v_5)) >> v_6));
  int v_25 = (v_23 - (v_24 * ((int)v_4)));
  int v_26 = (v_25 * 4);
  int v_27 = (v_18 * ((int)v_7));
  int v_28 = min(((int)v_7), (((int)scalar) - v_27));
  __shared__ alignas(16) int shared_ptr[16];
  __shared__ alignas(16) float shared_ptr_1[16];
  __shared__ alignas(16) int shared_ptr_2[16];
  if (v_15 < v_28) {
    int64_t v_29 = ((int64_t)(v_27 + v_15));
    float v_30 = min(0x1p+31f/*2.147484e+09*/, max(-0x1p+31f/*-2.147484e+09*/, __fmul_rn(((float)v_29), v_8)));
    float v_31 = floorf(v_30);
    int64_t v_32 = ((int64_t)floorf((v_30 + 0x1.4f8b58p-17f/*1.000000e-05*/)));
    int v_33 = ((int)min((scalar_1 - (int64_t)1), max((int64_t)0, v_32)));
    shared_ptr[((int64_t)v_15)] = (v_33 * ((int)scalar_2));
    shared_ptr_1[((int64_t)v_15)] = 0x1p+0f/*1.000000e+00*/;
  }
  __syncthreads();
  if (v_15 < v_28) {
    int64_t v_34 = ((int64_t)v_15);
    int64_t v_35 = ((int64_t)max((v_15 - 1), 0));
    shared_ptr_2[((int64_t)v_15)] = (((v_15 > 0) && (shared_ptr[v_34] == shared_ptr[v_35])) ? 0 : 1);
  }
  __syncthreads();
  alignas(16) int local_ptr[4];
  alignas(16) float local_ptr_1[4];
  #pragma unroll
  for (int i = 0; i < 4; ++i) {
    int v_36 = min((v_26 + i), (((int)scalar_3) - 1));
    int64_t v_37 = ((int64_t)v_36);
    float v_38 = min(0x1p+31f/*2.147484e+09*/, max(-0x1p+31f/*-2.147484e+09*/, __fmul_rn(((float)v_37), v_9)));
    float v_39 = floorf(v_38);
    int64_t v_40 = ((int64_t)floorf((v_38 + 0x1.4f8b58p-17f/*1.000000e-05*/)));
    int v_41 = ((int)min((scalar_2 - (int64_t)1), max((int64_t)0, v_40)));
    local_ptr[((int64_t)i)] = v_41;
    local_ptr_1[((int64_t)i)] = 0x1p+0f/*1.000000e+00*/;
  }
  int v_42 = (v_24 * ((int)v_10));
  alignas(16) float local_ptr_2[4];
  #pragma unroll
  for (int i_1 = 0; i_1 < 4; ++i_1) {
    local_ptr_2[((int64_t)i_1)] = 0x0p+0f/*0.000000e+00*/;
  }
  #pragma unroll 1
  for (int i_2 = 0; i_2 < v_28; ++i_2) {
    int v_43 = shared_ptr_2[((int64_t)i_2)];
    #pragma unroll 1
    for (int i_3 = 0; i_3 < v_43; ++i_3) {
      int v_44 = shared_ptr[((int64_t)((i_2 + (1 - v_43)) + i_3))];
      int v_45 = (v_42 + v_44);
      #pragma unroll
      for (int i_4 = 0; i_4 < 4; ++i_4) {
        alignas(16) float local_ptr_3[1];
        int64_t v_46 = ((int64_t)(((uint)v_45) + ((uint)local_ptr[((int64_t)i_4)])));
        move_bytes<4, 4>(local_ptr_3, (int64_t)0, v_11, v_46);
        local_ptr_2[((int64_t)i_4)] = local_ptr_3[(int64_t)0];
      }
    }
    alignas(16) float local_ptr_4[1];
    int v_47 = (v_27 + i_2);
    alignas(16) float local_ptr_5[4];
    #pragma unroll
    for (int i_5 = 0; i_5 < 4; ++i_5) {
      int64_t v_48 = ((int64_t)i_5);
      int64_t v_49 = ((int64_t)i_5);
      int v_50 = min((v_26 + i_5), (((int)scalar_3) - 1));
      int64_t v_51 = ((int64_t)v_24);
      int64_t v_52 = ((int64_t)v_47);
      int64_t v_53 = ((int64_t)v_50);
      alignas(16) int64_t local_ptr_6[1];
      local_ptr_6[(int64_t)0] = v_52;
      int64_t v_54 = local_ptr_6[(int64_t)0];
      alignas(16) int64_t local_ptr_7[1];
      local_ptr_7[(int64_t)0] = v_53;
      int64_t v_55 = local_ptr_7[(int64_t)0];
      float v_56 = local_ptr_2[v_48];
      int64_t v_57 = ((((v_51 * scalar) + v_52) * scalar_3) + v_53);
      float v_58 = v_12[(int64_t)0];
      local_ptr_5[((int64_t)i_5)] = (v_56 + v_58);
    }
    int v_59 = (((v_24 * ((int)scalar)) + v_47) * ((int)scalar_3));
    if (((int)v_3) > 0) {
      int v_60 = (v_59 & 3);
      alignas(16) uint local_ptr_8[4];
      alignas(16) float local_ptr_9[4];
      move_bytes<16, 16>(local_ptr_8, (int64_t)0, local_ptr_5, (int64_t)0);
      uint v_61 = local_ptr_8[(int64_t)0];
      uint v_62 = local_ptr_8[(int64_t)1];
      uint v_63 = local_ptr_8[(int64_t)2];
      uint v_64 = local_ptr_8[(int64_t)3];
      uint v_65 = shuffle_xor(v_62, ((v_15 ^ (v_15 - 1)) & 31));
      uint v_66 = shuffle_xor(v_63, ((v_15 ^ (v_15 - 1)) & 31));
      uint v_67 = shuffle_xor(v_64, ((v_15 ^ (v_15 - 1)) & 31));
      uint v_68 = (((uint)v_60) * (uint)4);
      bool v_69 = ((v_68 & (uint)8) == (uint)0);
      uint v_70 = (v_69 ? v_66 : v_61);
      uint v_71 = (v_69 ? v_67 : v_65);
      uint v_72 = (v_69 ? v_61 : v_66);
      uint v_73 = (v_69 ? v_62 : v_67);
      uint v_74 = (v_69 ? v_63 : v_61);
      uint v_75 = (v_69 ? v_64 : v_62);
      bool v_76 = ((v_68 & (uint)4) == (uint)0);
      uint v_77 = (v_76 ? v_65 : v_61);
      uint v_78 = (v_76 ? v_70 : v_65);
      uint v_79 = (v_76 ? v_71 : v_70);
      uint v_80 = (v_76 ? v_72 : v_71);
      uint v_81 = (v_76 ? v_73 : v_72);
      uint v_82 = (v_76 ? v_74 : v_73);
      uint v_83 = (v_76 ? v_75 : v_74);
      local_ptr_8[(int64_t)0] = v_80;
      local_ptr_8[(int64_t)1] = v_81;
      local_ptr_8[(int64_t)2] = v_82;
      local_ptr_8[(int64_t)3] = v_83;
      move_bytes<16, 16>(local_ptr_9, (int64_t)0, local_ptr_8, (int64_t)0);
      if (v_22) {
        int v_84 = (v_26 - v_60);
        int64_t v_85 = ((int64_t)v_59);
        if ((v_84 >= 0) && ((v_84 + 4) <= ((int)scalar_3))) {
          int64_t v_86 = (v_85 + ((int64_t)v_84));
          store_bytes<16, 16>(v_13, v_86, local_ptr_9, (int64_t)0);
        } else {
          #pragma unroll
          for (int i_6 = 0; i_6 < 4; ++i_6) {
            if (((v_84 + i_6) >= 0) && ((v_84 + i_6) < ((int)scalar_3))) {
              v_13[(v_85 + ((int64_t)(v_84 + i_6)))] = local_ptr_9[((int64_t)i_6)];
            }
          }
        }
      }
    } else {
      if (v_22) {
        int64_t v_87 = ((int64_t)(v_59 + v_26));
        store_bytes<16, 16>(v_13, v_87, local_ptr_5, (int64_t)0);
      }
    }
  }
}


extern "C" __global__ void __launch_bounds__(128) k57e1ae93b02491b1d3405576(int64_t first_block, float v, int64_t scalar, int* __restrict__ v_1, int64_t scalar_1, float* __restrict__ v_2, float v_3, int64_t scalar_2, int* __restrict__ v_4, int64_t scalar_3, float* __restrict__ v_5) {
  int64_t v_6 = (first_block + ((int64_t)block_number()));
  int v_7 = thread_number();
  int64_t v_8 = ((int64_t)(((uint64_t)v_6) / (uint64_t)2ULL));
  int64_t v_9 = (v_6 - (v_8 * (int64_t)2));
  int64_t v_10 = ((int64_t)v_7);
  int64_t v_11 = ((int64_t)(((uint64_t)v_10) / (uint64_t)32ULL));
  int64_t v_12 = (v_10 - (v_11 * (int64_t)32));
  __shared__ alignas(16) float shared_ptr[128];
  int64_t v_13 = ((int64_t)(((int)v_11) * 32));
  if (v_9 == (int64_t)0) {
    int64_t v_14 = ((v_8 * (int64_t)4) + ((int64_t)((int)v_11)));
    float v_15 = min(0x1p+31f/*2.147484e+09*/, max(-0x1p+31f/*-2.147484e+09*/, __fmul_rn(((float)v_14), v)));
    float v_16 = floorf(v_15);
    int64_t v_17 = ((int64_t)floorf((v_15 + 0x1.4f8b58p-17f/*1.000000e-05*/)));
    alignas(16) float local_ptr[1];
    local_ptr[(int64_t)0] = 0x0p+0f/*0.000000e+00*/;
    int64_t v_18 = ((int64_t)((int)v_12));
    if ((v_14 < scalar) && (v_18 < (int64_t)1)) {
      int64_t v_19 = ((v_18 * scalar) + v_14);
      v_1[v_19] = ((int)min((scalar_1 - (int64_t)1), max((int64_t)0, v_17)));
      v_2[v_19] = 0x1p+0f/*1.000000e+00*/;
    }
  } else {
    if (v_9 == (int64_t)1) {
      int64_t v_20 = ((v_8 * (int64_t)4) + ((int64_t)((int)v_11)));
      float v_21 = min(0x1p+31f/*2.147484e+09*/, max(-0x1p+31f/*-2.147484e+09*/, __fmul_rn(((float)v_20), v_3)));
      float v_22 = floorf(v_21);
      int64_t v_23 = ((int64_t)floorf((v_21 + 0x1.4f8b58p-17f/*1.000000e-05*/)));
      alignas(16) float local_ptr_1[1];
      local_ptr_1[(int64_t)0] = 0x0p+0f/*0.000000e+00*/;
      int64_t v_24 = ((int64_t)((int)v_12));
      if ((v_20 < scalar_2) && (v_24 < (int64_t)1)) {
        int64_t v_25 = ((v_24 * scalar_2) + v_20);
        v_4[v_25] = ((int)min((scalar_3 - (int64_t)1), max((int64_t)0, v_23)));
        v_5[v_25] = 0x1p+0f/*1.000000e+00*/;
      }
    }
  }
}


extern "C" __global__ void __launch_bounds__(128) k44c2294c480739a651354ce8(int64_t first_block, int64_t v, int64_t scalar, uint v_1, uint64_t v_2, int64_t scalar_1, uint v_3, uint64_t v_4, int* __restrict__ v_5, float* __restrict__ v_6, int* __restrict__ v_7, float* __restrict__ v_8, int64_t scalar_2, float* __restrict__ v_9, float* __restrict__ v_10, float* __restrict__ v_11) {
  int64_t v_12 = (first_block + ((int64_t)block_number()));
  int v_13 = thread_number();
  int64_t v_14 = ((int64_t)v_13);
  int64_t v_15 = ((v_12 * (int64_t)128) + ((int64_t)v_13));
  if (v_15 < v) {
    int64_t v_16 = ((max(v_15, scalar) < (int64_t)2147483648) ? ((int64_t)((((uint64_t)((uint)v_15)) * ((uint64_t)v_1)) >> v_2)) : (v_15 / max(scalar, (int64_t)1)));
    int64_t v_17 = (v_15 - (v_16 * scalar));
    int64_t v_18 = ((max(v_16, scalar_1) < (int64_t)2147483648) ? ((int64_t)((((uint64_t)((uint)v_16)) * ((uint64_t)v_3)) >> v_4)) : (v_16 / max(scalar_1, (int64_t)1)));
    int64_t v_19 = (v_16 - (v_18 * scalar_1));
    alignas(16) float local_ptr[1];
    local_ptr[(int64_t)0] = 0x0p+0f/*0.000000e+00*/;
    int64_t v_20 = ((int64_t)v_5[v_19]);
    float v_21 = v_6[v_19];
    int64_t v_22 = ((int64_t)v_7[v_17]);
    float v_23 = v_8[v_17];
    int64_t v_24 = ((v_20 * scalar_2) + v_22);
    local_ptr[(int64_t)0] = v_9[v_24];
    float v_25 = local_ptr[(int64_t)0];
    float v_26 = v_10[(int64_t)0];
    float v_27 = (v_25 + v_26);
    v_11[v_15] = v_27;
  }
}


extern "C" __global__ void __launch_bounds__(128) kdb3f071a82ed4cd917a5c7f5(int64_t first_block, float* __restrict__ v, float* __restrict__ v_1, float* __restrict__ v_2) {
  int64_t v_3 = (first_block + ((int64_t)block_number()));
  int v_4 = thread_number();
  int v_5 = ((int)v_3);
  int v_6 = ((int)(((uint)v_4) / (uint)32));
  int v_7 = (v_4 - (v_6 * 32));
  int v_8 = (((((v_5 * 4) + v_6) * 31) + v_7) - 1);
  bool v_9 = ((v_7 >= 1) && (v_8 < 3));
  int v_10 = max(min(v_8, 2), 0);
  int v_11 = ((int)(((uint)v_10) / (uint)3));
  int v_12 = (v_10 - (v_11 * 3));
  int v_13 = (v_12 * 4);
  __shared__ alignas(16) int shared_ptr[16];
  __shared__ alignas(16) float shared_ptr_1[16];
  __shared__ alignas(16) int shared_ptr_2[16];
  if (v_4 < 4) {
    int64_t v_14 = ((int64_t)v_4);
    float v_15 = min(0x1p+31f/*2.147484e+09*/, max(-0x1p+31f/*-2.147484e+09*/, __fmul_rn(((float)v_14), 0x1p-1f/*5.000000e-01*/)));
    float v_16 = floorf(v_15);
    int64_t v_17 = ((int64_t)floorf((v_15 + 0x1.4f8b58p-17f/*1.000000e-05*/)));
    int v_18 = ((int)min((int64_t)1, max((int64_t)0, v_17)));
    shared_ptr[((int64_t)v_4)] = (v_18 * 3);
    shared_ptr_1[((int64_t)v_4)] = 0x1p+0f/*1.000000e+00*/;
  }
  __syncthreads();
  if (v_4 < 4) {
    int64_t v_19 = ((int64_t)v_4);
    int64_t v_20 = ((int64_t)max((v_4 - 1), 0));
    shared_ptr_2[((int64_t)v_4)] = (((v_4 > 0) && (shared_ptr[v_19] == shared_ptr[v_20])) ? 0 : 1);
  }
  __syncthreads();
  alignas(16) int local_ptr[4];
  alignas(16) float local_ptr_1[4];
  #pragma unroll
  for (int i = 0; i < 4; ++i) {
    int v_21 = min((v_13 + i), 5);
    int64_t v_22 = ((int64_t)v_21);
    float v_23 = min(0x1p+31f/*2.147484e+09*/, max(-0x1p+31f/*-2.147484e+09*/, __fmul_rn(((float)v_22), 0x1p-1f/*5.000000e-01*/)));
    float v_24 = floorf(v_23);
    int64_t v_25 = ((int64_t)floorf((v_23 + 0x1.4f8b58p-17f/*1.000000e-05*/)));
    int v_26 = ((int)min((int64_t)2, max((int64_t)0, v_25)));
    local_ptr[((int64_t)i)] = v_26;
    local_ptr_1[((int64_t)i)] = 0x1p+0f/*1.000000e+00*/;
  }
  int v_27 = (v_11 * 6);
  alignas(16) float local_ptr_2[4];
  #pragma unroll
  for (int i_1 = 0; i_1 < 4; ++i_1) {
    local_ptr_2[((int64_t)i_1)] = 0x0p+0f/*0.000000e+00*/;
  }
  #pragma unroll 1
  for (int i_2 = 0; i_2 < 4; ++i_2) {
    int v_28 = shared_ptr_2[((int64_t)i_2)];
    #pragma unroll 1
    for (int i_3 = 0; i_3 < v_28; ++i_3) {
      int v_29 = shared_ptr[((int64_t)((i_2 + (1 - v_28)) + i_3))];
      int v_30 = (v_27 + v_29);
      #pragma unroll
      for (int i_4 = 0; i_4 < 4; ++i_4) {
        alignas(16) float local_ptr_3[1];
        int64_t v_31 = ((int64_t)(((uint)v_30) + ((uint)local_ptr[((int64_t)i_4)])));
        move_bytes<4, 4>(local_ptr_3, (int64_t)0, v, v_31);
        local_ptr_2[((int64_t)i_4)] = local_ptr_3[(int64_t)0];
      }
    }
    alignas(16) float local_ptr_4[1];
    alignas(16) float local_ptr_5[4];
    #pragma unroll
    for (int i_5 = 0; i_5 < 4; ++i_5) {
      int64_t v_32 = ((int64_t)i_5);
      int64_t v_33 = ((int64_t)i_5);
      int v_34 = min((v_13 + i_5), 5);
      int64_t v_35 = ((int64_t)v_11);
      int64_t v_36 = ((int64_t)i_2);
      int64_t v_37 = ((int64_t)v_34);
      alignas(16) int64_t local_ptr_6[1];
      local_ptr_6[(int64_t)0] = v_36;
      int64_t v_38 = local_ptr_6[(int64_t)0];
      alignas(16) int64_t local_ptr_7[1];
      local_ptr_7[(int64_t)0] = v_37;
      int64_t v_39 = local_ptr_7[(int64_t)0];
      float v_40 = local_ptr_2[v_32];
      int64_t v_41 = ((((v_35 * (int64_t)4) + v_36) * (int64_t)6) + v_37);
      float v_42 = v_1[(int64_t)0];
      local_ptr_5[((int64_t)i_5)] = (v_40 + v_42);
    }
    int v_43 = (((v_11 * 4) + i_2) * 6);
    int v_44 = (v_43 & 3);
    alignas(16) uint local_ptr_8[4];
    alignas(16) float local_ptr_9[4];
    move_bytes<16, 16>(local_ptr_8, (int64_t)0, local_ptr_5, (int64_t)0);
    uint v_45 = local_ptr_8[(int64_t)0];
    uint v_46 = local_ptr_8[(int64_t)1];
    uint v_47 = local_ptr_8[(int64_t)2];
    uint v_48 = local_ptr_8[(int64_t)3];
    uint v_49 = shuffle_xor(v_46, ((v_4 ^ (v_4 - 1)) & 31));
    uint v_50 = shuffle_xor(v_47, ((v_4 ^ (v_4 - 1)) & 31));
    uint v_51 = shuffle_xor(v_48, ((v_4 ^ (v_4 - 1)) & 31));
    uint v_52 = (((uint)v_44) * (uint)4);
    bool v_53 = ((v_52 & (uint)8) == (uint)0);
    uint v_54 = (v_53 ? v_50 : v_45);
    uint v_55 = (v_53 ? v_51 : v_49);
    uint v_56 = (v_53 ? v_45 : v_50);
    uint v_57 = (v_53 ? v_46 : v_51);
    uint v_58 = (v_53 ? v_47 : v_45);
    uint v_59 = (v_53 ? v_48 : v_46);
    bool v_60 = ((v_52 & (uint)4) == (uint)0);
    uint v_61 = (v_60 ? v_49 : v_45);
    uint v_62 = (v_60 ? v_54 : v_49);
    uint v_63 = (v_60 ? v_55 : v_54);
    uint v_64 = (v_60 ? v_56 : v_55);
    uint v_65 = (v_60 ? v_57 : v_56);
    uint v_66 = (v_60 ? v_58 : v_57);
    uint v_67 = (v_60 ? v_59 : v_58);
    local_ptr_8[(int64_t)0] = v_64;
    local_ptr_8[(int64_t)1] = v_65;
    local_ptr_8[(int64_t)2] = v_66;
    local_ptr_8[(int64_t)3] = v_67;
    move_bytes<16, 16>(local_ptr_9, (int64_t)0, local_ptr_8, (int64_t)0);
    if (v_9) {
      int v_68 = (v_13 - v_44);
      int64_t v_69 = ((int64_t)v_43);
      if ((v_68 >= 0) && ((v_68 + 4) <= 6)) {
        int64_t v_70 = (v_69 + ((int64_t)v_68));
        store_bytes<16, 16>(v_2, v_70, local_ptr_9, (int64_t)0);
      } else {
        #pragma unroll
        for (int i_6 = 0; i_6 < 4; ++i_6) {
          if (((v_68 + i_6) >= 0) && ((v_68 + i_6) < 6)) {
            v_2[(v_69 + ((int64_t)(v_68 + i_6)))] = local_ptr_9[((int64_t)i_6)];
          }
        }
      }
    }
  }
}


extern "C" __global__ void __launch_bounds__(256) kb041c6111e01f1ed10528549(int64_t first_block, int64_t v, int64_t v_1, uint v_2, uint64_t v_3, int64_t v_4, uint v_5, uint64_t v_6, int64_t v_7, uint v_8, uint64_t v_9, uint* __restrict__ v_10, uint* __restrict__ v_11, int64_t v_12, int64_t v_13, int64_t v_14, int64_t v_15) {
  int64_t v_16 = (first_block + ((int64_t)block_number()));
  int v_17 = thread_number();
  int64_t v_18 = ((int64_t)v_17);
  int64_t v_19 = ((v_16 * (int64_t)256) + ((int64_t)v_17));
  if (v_19 < v) {
    int64_t v_20 = ((max(v_19, v_1) < (int64_t)2147483648) ? ((int64_t)((((uint64_t)((uint)v_19)) * ((uint64_t)v_2)) >> v_3)) : (v_19 / max(v_1, (int64_t)1)));
    int64_t v_21 = (v_19 - (v_20 * v_1));
    int64_t v_22 = ((max(v_20, v_4) < (int64_t)2147483648) ? ((int64_t)((((uint64_t)((uint)v_20)) * ((uint64_t)v_5)) >> v_6)) : (v_20 / max(v_4, (int64_t)1)));
    int64_t v_23 = (v_20 - (v_22 * v_4));
    int64_t v_24 = ((max(v_22, v_7) < (int64_t)2147483648) ? ((int64_t)((((uint64_t)((uint)v_22)) * ((uint64_t)v_8)) >> v_9)) : (v_22 / max(v_7, (int64_t)1)));
    int64_t v_25 = (v_22 - (v_24 * v_7));
    v_10[v_19] = v_11[((((v_24 * v_12) + (v_25 * v_13)) + (v_23 * v_14)) + (v_21 * v_15))];
  }
}

