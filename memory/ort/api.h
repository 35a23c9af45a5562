// The few calls that sluice makes into ONNX Runtime. Those that return a status
// return NULL for success.
#ifndef SLUICE_ORT_API_H
#define SLUICE_ORT_API_H

#ifdef __cplusplus
extern "C" {
#endif

// The first version that tells an allocator the stream of an allocation.
enum { SLUICE_ORT_API_VERSION = 23 };

typedef struct sluice_ort_api sluice_ort_api;                 // OrtApi
typedef struct sluice_ort_status sluice_ort_status;           // OrtStatus
typedef struct sluice_ort_env sluice_ort_env;                 // OrtEnv
typedef struct sluice_ort_memory_info sluice_ort_memory_info; // OrtMemoryInfo
typedef struct sluice_ort_stream sluice_ort_stream;           // OrtSyncStream
typedef struct sluice_ort_allocator sluice_ort_allocator;     // OrtAllocator

// entry is the address of OrtGetApiBase.
const char *sluice_ort_version(void *entry);
const sluice_ort_api *sluice_ort_get_api(void *entry);

const char *sluice_ort_message(const sluice_ort_api *api, const sluice_ort_status *status);
void sluice_ort_release_status(const sluice_ort_api *api, sluice_ort_status *status);

// The process has one environment, and these count references to it.
sluice_ort_status *sluice_ort_retain_env(const sluice_ort_api *api, sluice_ort_env **env);
void sluice_ort_release_env(const sluice_ort_api *api, sluice_ort_env *env);

sluice_ort_status *sluice_ort_new_memory_info(const sluice_ort_api *api, int cuda, int card, sluice_ort_memory_info **info);
sluice_ort_status *sluice_ort_register(const sluice_ort_api *api, sluice_ort_env *env, sluice_ort_allocator *allocator);
sluice_ort_status *sluice_ort_unregister(const sluice_ort_api *api, sluice_ort_env *env, const sluice_ort_memory_info *info);
void *sluice_ort_stream_handle(const sluice_ort_api *api, sluice_ort_stream *stream);

#ifdef __cplusplus
}
#endif
#endif
