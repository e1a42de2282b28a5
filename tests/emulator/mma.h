// `mma.sync.aligned.row.col`: m16n8k8 of .tf32 and m16n8k16 of .f16 with .f32 sums, and m16n8k32 of .s8 and .u8 with
// .s32 sums.
//
// It gathers whole matrices, element by element, as the PTX ISA's "Matrix Fragments" sections for these shapes place
// them, with that manual's names. A register holds its elements from the low bits up.
namespace {

struct Cell {
  int row, col;
};

Cell cell_of_a(int K, int groupID, int threadID_in_group, int i) {
  if (K == 8) return {i == 0 || i == 2 ? groupID : groupID + 8, threadID_in_group + (i >= 2) * 4};
  if (K == 16) return {i < 2 || (4 <= i && i < 6) ? groupID : groupID + 8, threadID_in_group * 2 + (i & 1) + i / 4 * 8};
  return {i < 4 || (8 <= i && i < 12) ? groupID : groupID + 8, threadID_in_group * 4 + (i & 3) + (i >= 8) * 16};
}

Cell cell_of_b(int K, int groupID, int threadID_in_group, int i) {
  if (K == 8) return {threadID_in_group + i * 4, groupID};
  if (K == 16) return {threadID_in_group * 2 + (i & 1) + (i >= 2) * 8, groupID};
  return {threadID_in_group * 4 + (i & 3) + (i >= 4) * 16, groupID};
}

Cell cell_of_c(int groupID, int threadID_in_group, int i) {
  return {i < 2 ? groupID : groupID + 8, threadID_in_group * 2 + (i & 1)};
}

double element(Fragments::Type type, const unsigned* registers, int i) {
  if (type == Fragments::kTF32) return __builtin_bit_cast(float, registers[i] & 0xffffe000);
  if (type == Fragments::kF16) {
    unsigned short bits = registers[i / 2] >> i % 2 * 16;
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
  }
  unsigned char bits = registers[i / 4] >> i % 4 * 8;
  return type == Fragments::kS8 ? (signed char)bits : bits;
}

}  // namespace

// The manual leaves the order and the rounding of a float sum open. Here it is rounded once.
extern "C" void emulator_mma_of_warp(Fragments* lanes) {
  const int K = lanes->a_type == Fragments::kTF32 ? 8 : lanes->a_type == Fragments::kF16 ? 16 : 32;
  double A[16][32], B[32][8];
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 16 * K / 32; ++i) {
      Cell at = cell_of_a(K, lane >> 2, lane % 4, i);
      A[at.row][at.col] = element(lanes->a_type, lanes[lane].a, i);
    }
    for (int i = 0; i < K * 8 / 32; ++i) {
      Cell at = cell_of_b(K, lane >> 2, lane % 4, i);
      B[at.row][at.col] = element(lanes->b_type, lanes[lane].b, i);
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      Cell at = cell_of_c(lane >> 2, lane % 4, i);
      double sum = 0;
      for (int k = 0; k < K; ++k) sum += A[at.row][k] * B[k][at.col];
      unsigned& c = lanes[lane].c[i];
      if (K < 32) {
        float total;
        memcpy(&total, &c, sizeof c);
        total += sum;
        memcpy(&c, &total, sizeof c);
      } else {
        c += int(sum);
      }
    }
  }
}
