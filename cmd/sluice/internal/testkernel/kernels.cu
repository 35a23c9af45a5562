// The kernels that `sluice smoke` and `sluice bench` run. After a change, run
// `go generate` here to rebuild kernels.ptx.
//
// The tests also compile this file as plain C++, with testdata/cpu.cc.

typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDACC__
static __device__ u64 nanoseconds() {
	u64 now;
	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}
#endif

// The longest spin, whatever the argument. A display's watchdog allows seconds.
#define MAX_SPIN_NS 100000000ull
// No card's clock reaches 5 GHz.
#define MAX_CYCLES_PER_NS 5

// Keeps its stream busy for ns nanoseconds. NVIDIA promises little about the
// global timer, so the cycle counter ends the loop if that timer stands still.
// The differences are unsigned, so a clock that steps back ends it too.
extern "C" __global__ void sluice_spin(u64 ns) {
	if (ns > MAX_SPIN_NS) ns = MAX_SPIN_NS;
	u64 start = nanoseconds(), first_cycle = clock64();
	while (nanoseconds() - start < ns && (u64)clock64() - first_cycle < ns * MAX_CYCLES_PER_NS) {
	}
}

static __device__ u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

// Writes the words that Pattern gives in Go, one from each thread.
extern "C" __global__ void sluice_write(u32 *dst, u64 words, u32 seed) {
	u64 i = thread_index();
	if (i < words) dst[i] = seed + (u32)i * 0x9e3779b1u;
}

// Copies one word from each thread.
extern "C" __global__ void sluice_copy(u32 *dst, const u32 *src, u64 words) {
	u64 i = thread_index();
	if (i < words) dst[i] = src[i];
}
