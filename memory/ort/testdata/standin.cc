// A stand-in for ONNX Runtime with a CUDA provider. It is built against the real
// header and names every member, so it checks sluice's own slots and layout.
#include <onnxruntime_c_api.h>

#include <cstdio>
#include <exception>
#include <string>
#include <thread>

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

namespace {

OrtEnv env;
std::string version = "1.24.2";
bool refuse_registration;

OrtApi table() {
	OrtApi api{};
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

const OrtApi api = table();
const OrtApiBase base = {
	[](uint32_t wanted) noexcept { return wanted <= ORT_API_VERSION ? &api : nullptr; },
	[]() noexcept { return version.c_str(); },
};

enum How { Alloc, Reserve, AllocOnStream };

void *allocate(OrtAllocator *a, How how, size_t size, void *handle) {
	OrtSyncStream stream{handle};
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

int standin_free(OrtAllocator *a, void *block) {
	std::thread([&] { a->Free(a, block); }).join();
	return 0;
}
}
