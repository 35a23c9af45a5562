#ifndef SLUICE_HOOK_ENTRY_H
#define SLUICE_HOOK_ENTRY_H

#include "sluice_hook.h"

// These have the functions that every hook shares, and no context.
extern const sluice_handler sluice_hook_handler;
extern const sluice_scratch sluice_hook_scratch;

#endif
