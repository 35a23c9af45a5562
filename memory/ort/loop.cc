//go:build cgo

#include "loop.h"

#include <unwind.h>

#include <atomic>
#include <cstdint>
#include <set>
#include <string>
#include <thread>

#include "call.hpp"

using namespace sluice_ort;

namespace {

// Functions are known by the address at which they start.
using Functions = std::set<uintptr_t>;

// The list only grows, so that it can be read without a lock.
struct LoopFunction {
	uintptr_t start;
	const LoopFunction *next;
};
std::atomic<const LoopFunction *> loop_functions;

Functions on_stack() {
	Functions functions;
	_Unwind_Backtrace(
		[](_Unwind_Context *frame, void *seen) {
			static_cast<Functions *>(seen)->insert(_Unwind_GetRegionStart(frame));
			return _URC_NO_REASON;
		},
		&functions);
	return functions;
}

constexpr int float_tensor = 1; // ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT

// Probe is an operator with no input and one output, and is its own kernel.
struct Probe {
	// OrtCustomOp, as of version 14.
	uint32_t version = 14;
	void *(*create_kernel)(Probe *, const sluice_ort_api *, const void *) = [](Probe *p, const sluice_ort_api *, const void *) -> void * { return p; };
	const char *(*name)(Probe *) = [](Probe *) { return "Probe"; };
	const char *(*provider)(Probe *) = [](Probe *) -> const char * { return nullptr; }; // the CPU's
	int (*input_type)(Probe *, size_t) = [](Probe *, size_t) { return float_tensor; };
	size_t (*inputs)(Probe *) = [](Probe *) -> size_t { return 0; };
	int (*output_type)(Probe *, size_t) = [](Probe *, size_t) { return float_tensor; };
	size_t (*outputs)(Probe *) = [](Probe *) -> size_t { return 1; };
	void (*compute)(Probe *, void *) = [](Probe *p, void *context) { p->run(context); };
	void (*destroy_kernel)(Probe *) = [](Probe *) {};
	int (*input_kind)(Probe *, size_t) = [](Probe *, size_t) { return 0; };   // required
	int (*output_kind)(Probe *, size_t) = [](Probe *, size_t) { return 0; };  // required
	int (*input_memory)(Probe *, size_t) = [](Probe *, size_t) { return 0; }; // the default
	void *unused_members[32] = {}; // for variadic operators, and of later versions

	const sluice_ort_api *api;
	sluice_ort_status *status = nullptr; // the first failure
	Functions found;

	explicit Probe(const sluice_ort_api *api) : api(api) {}

	// Does nothing after a failure.
	template <typename... Args> void attempt(Slot slot, Args... args) {
		if (status == nullptr) {
			status = call(api, slot, args...);
		}
	}

	// Returns the stack in the body of a loop, on the thread that starts it. That is
	// empty if a worker took every iteration.
	Functions stack_in_loop(void *context, size_t iterations) {
		struct Sample {
			std::thread::id starter = std::this_thread::get_id();
			Functions functions;
		} sample;
		void (*body)(Sample *, size_t) = [](Sample *s, size_t) {
			if (std::this_thread::get_id() == s->starter) {
				s->functions = on_stack();
			}
		};
		attempt(KernelContextParallelFor, context, body, iterations, size_t{0}, &sample);
		return sample.functions;
	}

	void run(void *context) {
		// A loop of one iteration is never shared.
		Functions alone = stack_in_loop(context, 1), shared;
		for (int tries = 0; shared.empty() && tries < 1000; tries++) {
			shared = stack_in_loop(context, 16);
		}
		for (uintptr_t function : shared) {
			if (alone.count(function) == 0) {
				found.insert(function);
			}
		}
		void *output;
		const int64_t length = 1;
		attempt(KernelContextGetOutput, context, size_t{0}, &length, size_t{1}, &output);
	}
};

// These encode the fields of a protocol buffer, for numbers and lengths below 128.
std::string number(int field, char value) { return {static_cast<char>(field << 3), value}; }
std::string nested(int field, const std::string &body) {
	return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(body.size())} + body;
}

// The field numbers are those of onnx.proto.
std::string probe_model() {
	std::string node = nested(2, "y") + nested(4, "Probe") + nested(7, "sluice");
	std::string output = nested(1, "y") + nested(2, nested(1, number(1, float_tensor)));
	std::string graph = nested(1, node) + nested(2, "probe") + nested(12, output);
	return number(1, 8) + nested(7, graph) + nested(8, number(2, 17)) + nested(8, nested(1, "sluice") + number(2, 1));
}

void run_session(Probe &probe, sluice_ort_env *env, const char *dynamic_block_base) {
	void *options = nullptr, *domain = nullptr, *session = nullptr, *output = nullptr;
	const char *output_name = "y";
	const std::string model = probe_model();
	probe.attempt(CreateSessionOptions, &options);
	probe.attempt(DisableCpuMemArena, options);
	probe.attempt(SetIntraOpNumThreads, options, 2);
	probe.attempt(AddSessionConfigEntry, options, "session.intra_op.allow_spinning", "0");
	probe.attempt(AddSessionConfigEntry, options, "session.dynamic_block_base", dynamic_block_base);
	probe.attempt(CreateCustomOpDomain, "sluice", &domain);
	probe.attempt(CustomOpDomainAdd, domain, &probe);
	probe.attempt(AddCustomOpDomain, options, domain);
	probe.attempt(CreateSessionFromArray, env, model.data(), model.size(), options, &session);
	if (probe.status == nullptr) { // not through attempt, since the kernel may set the status
		sluice_ort_status *failure = call(probe.api, Run, session, nullptr, &output_name, &output, size_t{0}, &output_name, size_t{1}, &output);
		if (probe.status == nullptr) {
			probe.status = failure;
		} else {
			sluice_ort_release_status(probe.api, failure);
		}
	}
	call<void>(probe.api, ReleaseValue, output);
	call<void>(probe.api, ReleaseSession, session);
	call<void>(probe.api, ReleaseSessionOptions, options);
	call<void>(probe.api, ReleaseCustomOpDomain, domain);
}

} // namespace

sluice_ort_status *sluice_ort_learn_loops(const sluice_ort_api *api, sluice_ort_env *env, int *found) {
	Probe probe(api);
	// A session's option chooses between two functions that hand out iterations.
	for (const char *dynamic_block_base : {"0", "4"}) {
		run_session(probe, env, dynamic_block_base);
	}
	for (uintptr_t start : probe.found) {
		loop_functions = new LoopFunction{start, loop_functions};
	}
	*found = !probe.found.empty();
	return probe.status;
}

int sluice_ort_in_loop(void) {
	bool inside = false;
	_Unwind_Backtrace(
		[](_Unwind_Context *frame, void *inside) {
			for (const LoopFunction *f = loop_functions; f != nullptr; f = f->next) {
				if (f->start == _Unwind_GetRegionStart(frame)) {
					*static_cast<bool *>(inside) = true;
					return _URC_END_OF_STACK;
				}
			}
			return _URC_NO_REASON;
		},
		&inside);
	return inside;
}
