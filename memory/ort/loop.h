// Tells whether a thread is inside one of ONNX Runtime's parallel loops.
//
// An exception must not leave the body of such a loop. On a worker it ends the
// thread, for which the loop then waits for ever. On the thread that started the
// loop, it unwinds the state that the workers still use.
//
// ONNX Runtime has no call that tells, and its official builds have no symbols.
// So a model of one custom operator runs a loop, and notes which functions are on
// the stack only when the loop is shared among threads. One of them hands out the
// iterations, on every thread and in every kernel's loops.
#ifndef SLUICE_ORT_LOOP_H
#define SLUICE_ORT_LOOP_H

#include "api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Learns the functions of this library's loops, and sets *found to whether it saw any.
// Calls must take turns.
sluice_ort_status *sluice_ort_learn_loops(const sluice_ort_api *api, sluice_ort_env *env, int *found);

// Walks the calling thread's stack, so it is for the rare case of a refusal.
int sluice_ort_in_loop(void);

#ifdef __cplusplus
}
#endif
#endif
