#ifndef TENSMITH_C_TYPES_1_
#define TENSMITH_C_TYPES_1_

#include <stddef.h>
#include <stdint.h>

/* A model that is open, with its threads and its workspace. */
typedef struct TensmithSession TensmithSession;

/* What an input or an output must be. Elements are row-major, without gaps; one of under 8 bits
 * lies in the low bits of a byte of its own. */
typedef struct TensmithTensorInfo {
  const char* name;
  const char* dtype;
  size_t element_bytes;
  size_t rank;
  const int64_t* shape; /* With -1 for a size that is known only at run time. */
} TensmithTensorInfo;

typedef struct TensmithInput {
  const void* data;
  size_t bytes;
  const int64_t* shape; /* May be NULL if no size of the input is dynamic. */
} TensmithInput;

typedef struct TensmithOutput {
  /* Your buffer and its size in bytes. With NULL, the call sets both, and you free(data). */
  void* data;
  size_t capacity;
  int64_t* shape; /* NULL, or room for the output's sizes. */
  size_t bytes;   /* Set by the call: what the output takes, even if that is over `capacity`. */
} TensmithOutput;

/* Why a function failed. */
typedef struct TensmithMessage {
  char text[1024];
} TensmithMessage;

#endif
