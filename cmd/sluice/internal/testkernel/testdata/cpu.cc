// Runs kernels.cu on the CPU, one thread after another.
//
//   cpu write BLOCKS THREADS WORDS SEED   prints the words that it wrote
//   cpu copy BLOCKS THREADS WORDS SEED    prints a copy of them
//   cpu spin NS TIMER_STEP CYCLE_STEP     prints how often it read the timer
//
// Printed words are raw bytes, and are followed by GUARD_WORDS that began as zero.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define GUARD_WORDS 1024
#define __global__
#define __device__

static struct {
	unsigned x;
} blockIdx, blockDim, threadIdx;

// Each clock moves by its step when it is read. The timer starts near its wrap.
static unsigned long long timer = -1000, timer_step, timer_reads, cycles, cycle_step;

static unsigned long long nanoseconds() {
	if (++timer_reads > 100000000) abort(); // the kernel would have hung a card
	return timer += timer_step;
}

static long long clock64() { return cycles += cycle_step; }

#include "../kernels.cu"

template <class Kernel> static void launch(u64 blocks, u64 threads, Kernel kernel) {
	blockDim.x = threads;
	for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
		for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel();
}

int main(int argc, char **argv) {
	std::string name = argv[1];
	std::vector<u64> arg;
	for (int i = 2; i < argc; i++) arg.push_back(strtoull(argv[i], nullptr, 10));

	if (name == "spin") {
		timer_step = arg.at(1);
		cycle_step = arg.at(2);
		sluice_spin(arg.at(0));
		printf("%llu", timer_reads);
		return 0;
	}
	u64 words = arg.at(2);
	std::vector<u32> out(words + GUARD_WORDS);
	if (name == "write") {
		launch(arg[0], arg[1], [&] { sluice_write(out.data(), words, arg.at(3)); });
	} else {
		std::vector<u32> source(out.size(), 0xffffffff);
		launch(arg[0], arg[1], [&] { sluice_write(source.data(), words, arg.at(3)); });
		launch(arg[0], arg[1], [&] { sluice_copy(out.data(), source.data(), words); });
	}
	return fwrite(out.data(), sizeof(u32), out.size(), stdout) != out.size();
}
