//go:build cgo

#include "api.h"

#include <cstdint>

#include "call.hpp"

using namespace sluice_ort;

namespace {

constexpr int log_errors = 3;       // ORT_LOGGING_LEVEL_ERROR
constexpr int device_allocator = 0; // OrtDeviceAllocator; an arena cannot be registered
constexpr int default_memory = 0;   // OrtMemTypeDefault

struct Base {
	const sluice_ort_api *(*get_api)(uint32_t version);
	const char *(*version)();
};

const Base *base(void *entry) { return reinterpret_cast<const Base *(*)()>(entry)(); }

} // namespace

const char *sluice_ort_version(void *entry) { return base(entry)->version(); }

const sluice_ort_api *sluice_ort_get_api(void *entry) { return base(entry)->get_api(SLUICE_ORT_API_VERSION); }

const char *sluice_ort_message(const sluice_ort_api *api, const sluice_ort_status *status) {
	return call<const char *>(api, GetErrorMessage, status);
}

void sluice_ort_release_status(const sluice_ort_api *api, sluice_ort_status *status) {
	call<void>(api, ReleaseStatus, status);
}

sluice_ort_status *sluice_ort_retain_env(const sluice_ort_api *api, sluice_ort_env **env) {
	return call(api, CreateEnv, log_errors, "sluice", env);
}

void sluice_ort_release_env(const sluice_ort_api *api, sluice_ort_env *env) { call<void>(api, ReleaseEnv, env); }

sluice_ort_status *sluice_ort_new_memory_info(const sluice_ort_api *api, int cuda, int card, sluice_ort_memory_info **info) {
	return call(api, CreateMemoryInfo, cuda ? "Cuda" : "Cpu", device_allocator, card, default_memory, info);
}

sluice_ort_status *sluice_ort_register(const sluice_ort_api *api, sluice_ort_env *env, sluice_ort_allocator *allocator) {
	return call(api, RegisterAllocator, env, allocator);
}

sluice_ort_status *sluice_ort_unregister(const sluice_ort_api *api, sluice_ort_env *env, const sluice_ort_memory_info *info) {
	return call(api, UnregisterAllocator, env, info);
}

void *sluice_ort_stream_handle(const sluice_ort_api *api, sluice_ort_stream *stream) {
	return call<void *>(api, SyncStreamGetHandle, stream);
}
