//go:build fake

// The lock, time, threads, randomness and the C heap.
#include "core.h"

#include <stdlib.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static pthread_once_t once = PTHREAD_ONCE_INIT;

int64_t sim_objects;

static void prepare(void) {
	pthread_condattr_t attr;
	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(&changed, &attr);
	pthread_condattr_destroy(&attr);
}

void sim_lock(void) {
	pthread_once(&once, prepare);
	pthread_mutex_lock(&lock);
}

void sim_unlock(void) { pthread_mutex_unlock(&lock); }
void sim_wake(void) { pthread_cond_broadcast(&changed); }
void sim_sleep(void) { pthread_cond_wait(&changed, &lock); }
void sim_sleep_on(pthread_cond_t *c) { pthread_cond_wait(c, &lock); }

bool sim_sleep_until(int64_t ns) {
	if (sim_now() >= ns) return false;
	struct timespec t = {.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000};
	pthread_cond_timedwait(&changed, &lock, &t);
	return true;
}

int64_t sim_now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

uint64_t sim_thread(void) {
	static uint64_t threads;
	static _Thread_local uint64_t self;
	if (!self) self = ++threads;
	return self;
}

bool sim_spawn(void *(*run)(void *), void *argument) {
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old); // signals are for the program's threads
	pthread_t thread;
	bool started = !pthread_create(&thread, NULL, run, argument);
	if (started) pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return started;
}

bool sim_environment_has(const char *name, const char *value) {
	const char *found = getenv(name);
	return found && !strcmp(found, value);
}

// SplitMix64, which is sound for neighbouring seeds.
uint64_t sim_random(uint64_t *state) {
	uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);
	x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
	return x ^ x >> 31;
}

// Only small records come from here. Like Go's own heap, it has no way on once
// the host cannot supply those.
void *sim_resize(void *p, size_t size) {
	if (!p) sim_objects++;
	p = realloc(p, size ? size : 1);
	if (!p) abort();
	return p;
}

void *sim_new(size_t size) { return memset(sim_resize(NULL, size), 0, size); }

void sim_delete(void *p) {
	if (p) sim_objects--;
	free(p);
}
