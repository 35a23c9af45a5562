// Stands in for NVIDIA's libraries, which the XPU backend must never even load.
#include <stdlib.h>

__attribute__((constructor)) static void loaded(void) { abort(); }
