//go:build fake

// The simulator cannot run PTX. It asks Go what a launch does instead.
#ifndef SIM_CUDA_LAUNCH_H
#define SIM_CUDA_LAUNCH_H

#include "control.h"

typedef struct {
	uint32_t device;
	char *name;
	unsigned grid[3], block[3], shared_bytes;
	size_t n_args;
	size_t *arg_sizes;
	uint8_t *args; // their bytes, one after another

	// The answer. The ranges come from malloc, and C frees them.
	bool registered;
	uint64_t token;
	sim_range *ranges;
	size_t n_ranges;
} sim_cu_launch;

// The planner runs inside cuLaunchKernel, without the lock. A build that has
// none, such as the shared library, behaves like a driver with no PTX compiler.
void sim_cu_set_planner(void (*plan)(sim_cu_launch *));

#endif
