// Linked with recorder.c, this makes a whole libcuda.so.1.
#include "../abi_functions.h"
#include "../abi_types.h"

#define SUCCEED(symbol, parameters) __attribute__((weak)) CUresult symbol parameters { return 0; }
SL_REQUIRED(SUCCEED)
