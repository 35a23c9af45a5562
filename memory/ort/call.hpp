// How C++ calls a function of OrtApi, a table that only ever grows at its end.
#ifndef SLUICE_ORT_CALL_HPP
#define SLUICE_ORT_CALL_HPP

#include "api.h"

namespace sluice_ort {

enum Slot {
	GetErrorMessage = 2,
	CreateEnv = 3,
	CreateSessionFromArray = 8,
	Run = 9,
	CreateSessionOptions = 10,
	DisableCpuMemArena = 19,
	SetIntraOpNumThreads = 24,
	CreateCustomOpDomain = 26,
	CustomOpDomainAdd = 27,
	AddCustomOpDomain = 28,
	CreateMemoryInfo = 68,
	KernelContextGetOutput = 91,
	ReleaseEnv = 92,
	ReleaseStatus = 93,
	ReleaseSession = 95,
	ReleaseValue = 96,
	ReleaseSessionOptions = 100,
	ReleaseCustomOpDomain = 101,
	AddSessionConfigEntry = 130,
	RegisterAllocator = 176,
	UnregisterAllocator = 177,
	KernelContextParallelFor = 274,
	SyncStreamGetHandle = 384,
};

template <typename Result = sluice_ort_status *, typename... Args>
Result call(const sluice_ort_api *api, Slot slot, Args... args) {
	return reinterpret_cast<Result (*const *)(Args...)>(api)[slot](args...);
}

} // namespace sluice_ort

#endif
