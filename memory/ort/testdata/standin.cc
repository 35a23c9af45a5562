// A stand-in for ONNX Runtime with a CUDA provider. It is built against the real
// header and names every member, so it checks sluice's own slots and layout.
#include <onnxruntime_c_api.h>

#include <cstdio>
#include <exception>
#include <functional>
#include <string>
#include <thread>
#include <vector>

struct OrtStatus {
	const char *message;
};
struct OrtEnv {
	int references;
	OrtAllocator *registered;
};
struct OrtMemoryInfo {
	char text[64];
};
struct OrtSyncStream {
	void *handle;
};
struct OrtCustomOpDomain {
	const OrtCustomOp *op;
};
struct OrtSessionOptions : OrtCustomOpDomain {};
struct OrtSession : OrtCustomOpDomain {};

namespace {

OrtEnv env;
std::string version = "1.24.2";
bool refuse_registration;
bool minimal; // another build, whose loops cannot be told from other code

// Whatever runs inside this function is in a parallel loop.
void share(const std::function<void()> &loop) { loop(); }

// A session is one custom operator.
void add_sessions(OrtApi &api) {
	const auto accept = [](auto...) noexcept -> OrtStatus * { return nullptr; };
	const auto create = [](auto **out) noexcept -> OrtStatus * {
		*out = new std::remove_reference_t<decltype(**out)>{};
		return nullptr;
	};
	const auto release = [](auto *made) { delete made; };
	api.CreateSessionOptions = create;
	api.DisableCpuMemArena = accept;
	api.SetIntraOpNumThreads = accept;
	api.AddSessionConfigEntry = accept;
	api.KernelContext_GetOutput = accept;
	api.ReleaseSession = release;
	api.ReleaseSessionOptions = release;
	api.ReleaseCustomOpDomain = release;
	api.ReleaseValue = [](OrtValue *) noexcept {};
	api.CreateCustomOpDomain = [](const char *, OrtCustomOpDomain **out) noexcept -> OrtStatus * {
		*out = new OrtCustomOpDomain{};
		return nullptr;
	};
	api.CustomOpDomain_Add = [](OrtCustomOpDomain *domain, const OrtCustomOp *op) noexcept -> OrtStatus * {
		domain->op = op;
		return nullptr;
	};
	api.AddCustomOpDomain = [](OrtSessionOptions *options, OrtCustomOpDomain *domain) noexcept -> OrtStatus * {
		options->op = domain->op;
		return nullptr;
	};
	api.CreateSessionFromArray = [](const OrtEnv *, const void *, size_t, const OrtSessionOptions *options, OrtSession **out) noexcept -> OrtStatus * {
		*out = new OrtSession{{options->op}};
		return nullptr;
	};
	api.Run = [](OrtSession *session, auto...) noexcept -> OrtStatus * {
		void *kernel = session->op->CreateKernel(session->op, nullptr, nullptr);
		session->op->KernelCompute(kernel, nullptr);
		session->op->KernelDestroy(kernel);
		return nullptr;
	};
	api.KernelContext_ParallelFor = [](const OrtKernelContext *, void (*body)(void *, size_t), size_t total, size_t, void *data) noexcept -> OrtStatus * {
		const std::function<void()> loop = [&] {
			for (size_t i = 0; i < total; i++) {
				body(data, i);
			}
		};
		total > 1 && !minimal ? share(loop) : loop();
		return nullptr;
	};
}

OrtApi table() {
	OrtApi api{};
	add_sessions(api);
	api.GetErrorMessage = [](const OrtStatus *status) noexcept { return status->message; };
	api.ReleaseStatus = [](OrtStatus *status) noexcept { delete status; };
	api.CreateEnv = [](OrtLoggingLevel, const char *, OrtEnv **out) noexcept -> OrtStatus * {
		env.references++;
		*out = &env;
		return nullptr;
	};
	api.ReleaseEnv = [](OrtEnv *e) noexcept { e->references--; };
	api.CreateMemoryInfo = [](const char *name, OrtAllocatorType type, int id, OrtMemType memory, OrtMemoryInfo **out) noexcept -> OrtStatus * {
		if (type != OrtDeviceAllocator || memory != OrtMemTypeDefault) {
			return new OrtStatus{"not a device allocator of default memory"};
		}
		*out = new OrtMemoryInfo;
		snprintf((*out)->text, sizeof((*out)->text), "%s %d", name, id);
		return nullptr;
	};
	api.RegisterAllocator = [](OrtEnv *e, OrtAllocator *allocator) noexcept -> OrtStatus * {
		if (refuse_registration) {
			return new OrtStatus{"no allocators today"};
		}
		e->registered = allocator;
		return nullptr;
	};
	api.UnregisterAllocator = [](OrtEnv *e, const OrtMemoryInfo *info) noexcept -> OrtStatus * {
		if (e->registered == nullptr || e->registered->Info(e->registered) != info) {
			return new OrtStatus{"not registered"};
		}
		e->registered = nullptr;
		return nullptr;
	};
	api.SyncStream_GetHandle = [](OrtSyncStream *stream) noexcept { return stream->handle; };
	return api;
}

const OrtApi api = table(), minimal_api = table();
const OrtApiBase base = {
	[](uint32_t wanted) noexcept { return wanted > ORT_API_VERSION ? nullptr : minimal ? &minimal_api : &api; },
	[]() noexcept { return version.c_str(); },
};

enum How { Alloc, Reserve, AllocOnStream, AllocInLoop };

void *allocate(OrtAllocator *a, How how, size_t size, void *handle) {
	OrtSyncStream stream{handle};
	if (how == AllocInLoop) {
		void *block;
		share([&]() noexcept { block = a->Alloc(a, size); });
		return block;
	}
	if (how == AllocOnStream && a->version >= 23) {
		return a->AllocOnStream(a, size, &stream);
	}
	return how == Reserve ? a->Reserve(a, size) : a->Alloc(a, size);
}

} // namespace

const OrtApiBase *OrtGetApiBase() noexcept { return &base; }

extern "C" {

int standin_configure(int minor, int refuse) {
	version = "1." + std::to_string(minor) + ".2";
	refuse_registration = refuse;
	minimal = false;
	return 0;
}

int standin_be_minimal() {
	minimal = true;
	return 0;
}

// Returns the number of references to the environment.
int standin_environment(OrtAllocator **registered) {
	*registered = env.registered;
	return env.references;
}

int standin_info(OrtAllocator *a, char *text, size_t length) { return snprintf(text, length, "%s", a->Info(a)->text); }

// Like ONNX Runtime's, the calls below come from threads that Go never saw.
// Returns the length of the exception's text, if there was one.
int standin_alloc(OrtAllocator *a, How how, size_t size, void *stream, void **block, char *text) {
	int length = 0;
	std::thread([&] {
		try {
			*block = allocate(a, how, size, stream);
		} catch (const std::exception &e) {
			length = snprintf(text, 4096, "Run failed: %s", e.what());
		}
	}).join();
	return length;
}

// Each thread of a loop takes a block and keeps it.
int standin_alloc_on_threads(OrtAllocator *a, size_t size, void **blocks, size_t count) {
	std::vector<std::thread> threads;
	for (size_t i = 0; i < count; i++) {
		threads.emplace_back([=] { blocks[i] = allocate(a, AllocInLoop, size, nullptr); });
	}
	for (auto &thread : threads) {
		thread.join();
	}
	return 0;
}

int standin_free(OrtAllocator *a, void *block) {
	std::thread([&] { a->Free(a, block); }).join();
	return 0;
}
}
