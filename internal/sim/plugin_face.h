//go:build fake

// Custom-device plugins as a face on the core.
//
// A table of slots serves every device of its type, so each mix of slots is a
// plugin of its own, with its own device type and its own current device. Type
// 0 is the default plugin, and the private devices are in the others.
#ifndef SIM_PLUGIN_FACE_H
#define SIM_PLUGIN_FACE_H

#include "face.h"
#include "plugin_abi.h"

#pragma GCC visibility push(hidden)

// plugin_types.c

enum { SIM_PLUGIN_TYPES = 19 };

int sim_plugin_type(const sim_device *d);

// plugin_device.c: first the slots that name no device, for a type.

int sim_plugin_initialize(int type);
int sim_plugin_finalize(int type);
int sim_plugin_set_device(int type, const plugin_card *card);
int sim_plugin_get_device(int type, plugin_card *card);
int sim_plugin_list(int type, size_t *count, size_t *ids); // into one of the two

// These take the lock. The device must be initialised and current, and own the
// handles that c names.
int sim_plugin_begin(sim_call *c, const plugin_card *card);
// Either device may be the current one. The places come with their addresses.
int sim_plugin_begin_peers(sim_call *c, const plugin_card *to, const plugin_card *from, sim_place *dst, sim_place *src);

// plugin_stream.c

// The stream that c names. On a synchronous device it is a direct one, to be settled.
int sim_plugin_stream(sim_call *c, sim_stream **s);

// Each fills in its slots.
void sim_plugin_device_slots(plugin_table *t);
void sim_plugin_memory_slots(plugin_table *t);
void sim_plugin_stream_slots(plugin_table *t);

#pragma GCC visibility pop

#endif
