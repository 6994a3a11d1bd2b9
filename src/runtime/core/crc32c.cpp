#include "runtime/core/crc32c.h"

#include "runtime/core/support.h"
#include "runtime/core/system.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tensmith::runtime {
namespace {

// Polynomials are reflected: the top bit is the constant term.
constexpr uint32_t kCrcPolynomial = 0x82f63b78;
constexpr uint32_t kPolynomialOne = 1U << 31U;

constexpr uint32_t multiply_polynomials(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1U, b = (b >> 1U) ^ ((b & 1U) * kCrcPolynomial)) product ^= (a >> 31U) * b;
  return product;
}

// Appending `byte_count` zero bytes multiplies the state by this: x^(8 * byte_count).
constexpr uint32_t compute_shift_factor(size_t byte_count) {
  uint32_t factor = kPolynomialOne;
  for (uint32_t power = kPolynomialOne >> 8U; byte_count != 0; byte_count >>= 1U) {
    if ((byte_count & 1U) != 0) factor = multiply_polynomials(factor, power);
    power = multiply_polynomials(power, power);
  }
  return factor;
}

// Lookup tables that advance each low byte of the CRC state by `byte_count` zero bytes.
template <size_t kStateBytes>
struct ShiftTables {
  constexpr explicit ShiftTables(size_t byte_count) {
    const uint32_t factor = compute_shift_factor(byte_count);
    for (uint32_t index = 0; index < kStateBytes; ++index) {
      for (uint32_t byte = 0; byte < 256; ++byte)
        entries[index][byte] = multiply_polynomials(byte << (8 * index), factor);
    }
  }

  uint32_t entries[kStateBytes][256] = {};
};

// The instruction's latency is three cycles or more, so several ranges of bytes are interleaved.
constexpr size_t kCrcLanes = 6;
constexpr size_t kCrcLaneBytes = 320;
constexpr size_t kCrcBlockBytes = kCrcLanes * kCrcLaneBytes;
constexpr ShiftTables<4> kLaneShift(kCrcLaneBytes);
constexpr ShiftTables<1> kByteShift(1);

uint32_t shift_by_lane(uint32_t state) {
  const auto& tables = kLaneShift.entries;
  return tables[0][state & 255U] ^ tables[1][(state >> 8U) & 255U] ^
         tables[2][(state >> 16U) & 255U] ^ tables[3][state >> 24U];
}

uint32_t update_crc_bytes(uint32_t state, const char* bytes, size_t byte_count) {
  for (size_t i = 0; i < byte_count; ++i)
    state = (state >> 8U) ^ kByteShift.entries[0][(state ^ static_cast<uint8_t>(bytes[i])) & 255U];
  return state;
}

bool detect_crc_instruction() {
#if defined(__x86_64__)
  unsigned features = 0;
  unsigned unused = 0;
  __cpuid(1, unused, unused, features, unused);
  return (features & bit_SSE4_2) != 0;
#else
  constexpr unsigned long kAtHwcap = 16;
  constexpr unsigned long kHwcapCrc32 = 1U << 7U;
  return (libc::getauxval(kAtHwcap) & kHwcapCrc32) != 0;
#endif
}

// CPUID is slow in a virtual machine. 0 means not yet detected, 1 present and -1 absent.
Atomic<int> crc_instruction_status;

// Inline assembly needs neither the system's headers nor a compiler-specific target attribute.
uint64_t update_crc_word(uint64_t state, const char* bytes) {
  uint64_t word = 0;
  __builtin_memcpy(&word, bytes, sizeof word);
#if defined(__x86_64__)
  asm("crc32q %1, %0" : "+r"(state) : "r"(word));
#else
  asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
#endif
  return state;
}

uint32_t update_crc_block(uint32_t state, const char* bytes) {
  // The hardware prefetcher does not follow the lanes' interleaved accesses.
  constexpr size_t kPrefetchDistance = 2 * kCrcBlockBytes;
  uint64_t lanes[kCrcLanes] = {};
  for (size_t offset = 0; offset < kCrcLaneBytes; offset += 8) {
    __builtin_prefetch(bytes + kPrefetchDistance + offset * kCrcLanes);
#pragma GCC unroll 8
    for (size_t lane = 0; lane < kCrcLanes; ++lane)
      lanes[lane] = update_crc_word(lanes[lane], bytes + lane * kCrcLaneBytes + offset);
  }
#pragma GCC unroll 8
  for (const uint64_t lane : lanes) state = shift_by_lane(state) ^ lane;
  return state;
}

}  // namespace

uint32_t compute_crc32c_by_table(const char* bytes, size_t byte_count) {
  return ~update_crc_bytes(UINT32_MAX, bytes, byte_count);
}

uint32_t compute_crc32c(const char* bytes, size_t byte_count) {
  if (crc_instruction_status.load<kRelaxed>() == 0)
    crc_instruction_status.store<kRelaxed>(detect_crc_instruction() ? 1 : -1);
  if (crc_instruction_status.load<kRelaxed>() < 0)
    return compute_crc32c_by_table(bytes, byte_count);
  uint64_t state = UINT32_MAX;
  size_t offset = 0;
  for (; byte_count - offset >= kCrcBlockBytes; offset += kCrcBlockBytes)
    state = update_crc_block(state, bytes + offset);
  for (; byte_count - offset >= 8; offset += 8) state = update_crc_word(state, bytes + offset);
  return ~update_crc_bytes(state, bytes + offset, byte_count - offset);
}

uint32_t shift_crc32c(uint32_t crc, size_t byte_count) {
  return multiply_polynomials(crc, compute_shift_factor(byte_count));
}

}  // namespace tensmith::runtime
