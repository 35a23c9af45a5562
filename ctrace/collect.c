//go:build cgo

// Collects the C frames that a signal interrupted.

#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#include "ctrace.h"

// The runtime passes no signal number, but the kernel keeps the siginfo at a
// fixed distance from the context.
#if defined(__x86_64__)
#define PC(uc) ((uc)->uc_mcontext.gregs[REG_RIP])
#define SP(uc) ((uc)->uc_mcontext.gregs[REG_RSP])
#define SIGINFO(uc) ((const siginfo_t *)((uintptr_t)(uc) + offsetof(ucontext_t, uc_sigmask) + 8))
#define RETURN_ADDRESS(uc) (*(const uintptr_t *)SP(uc))
#define PUSHED_BY_CALL 8
#elif defined(__aarch64__)
#define PC(uc) ((uc)->uc_mcontext.pc)
#define SP(uc) ((uc)->uc_mcontext.sp)
#define SIGINFO(uc) ((const siginfo_t *)((uintptr_t)(uc) - sizeof(siginfo_t)))
#define RETURN_ADDRESS(uc) ((uc)->uc_mcontext.regs[30])
#define PUSHED_BY_CALL 0
#else
#error "ctrace supports amd64 and arm64"
#endif

static bool unwinding_allowed;

// One thread unwinds at a time, and owns the rest of these.
static atomic_long unwinder;
static sigjmp_buf escape;
static struct {
	struct ctrace_stack *stack;
	uintptr_t first; // the frames before this PC are the signal handler's
	bool started;
	volatile uintptr_t count;
} walk;

static bool ends_process(int sig) {
	switch (sig) {
	case SIGSEGV:
	case SIGBUS:
	case SIGILL:
	case SIGFPE:
	case SIGABRT:
	case SIGTRAP:
	case SIGSYS:
	case SIGQUIT:
		return true;
	}
	return false;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *unused) {
	(void)unused;
	int exact = 0;
	uintptr_t pc = _Unwind_GetIPInfo(frame, &exact);
	if (!walk.started) {
		walk.started = exact && pc == walk.first;
		return _URC_NO_REASON;
	}
	if (pc == 0 || walk.count == walk.stack->max) {
		return _URC_END_OF_STACK;
	}
	// A return address may belong to the line after the call.
	walk.stack->pcs[walk.count++] = exact ? pc : pc - 1;
	return _URC_NO_REASON;
}

static void unwind(ucontext_t *uc) {
	const siginfo_t *info = SIGINFO(uc);
	// A call through a bad pointer has no frame yet, so start from its caller.
	if (info->si_signo == SIGSEGV && info->si_code > 0 && (uintptr_t)info->si_addr == (uintptr_t)PC(uc)) {
		PC(uc) = RETURN_ADDRESS(uc) - 1;
		SP(uc) += PUSHED_BY_CALL;
		walk.stack->pcs[walk.count++] = PC(uc);
	}
	walk.first = PC(uc);
	_Unwind_Backtrace(add_frame, NULL);
}

// Any other thread retries its access until its own handler is back.
static void on_fault(int sig) {
	(void)sig;
	if (atomic_load(&unwinder) == syscall(SYS_gettid)) {
		siglongjmp(escape, 1);
	}
	sched_yield();
}

// Has the kernel send this thread SIGBUS in a second, and returns the timer, or -1.
// These are bare system calls, since libc's timer_create may call malloc.
static int start_deadline(void) {
	struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGBUS};
	event._sigev_un._tid = syscall(SYS_gettid);
	int timer;
	if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) {
		return -1;
	}
	syscall(SYS_timer_settime, timer, 0, &(struct itimerspec){.it_value.tv_sec = 1}, NULL);
	return timer;
}

// On a damaged stack the unwinder itself faults, which would end the process
// before Go has printed anything. If the interrupted code holds the unwinder's
// lock, it waits for ever instead. Either way on_fault ends the walk.
static void unwind_guarded(ucontext_t *uc) {
	const uintptr_t pc = PC(uc), sp = SP(uc);
	struct sigaction guard = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK}, segv, bus;
	sigfillset(&guard.sa_mask);
	sigaction(SIGSEGV, &guard, &segv);
	sigaction(SIGBUS, &guard, &bus);

	sigset_t faults, mask;
	sigemptyset(&faults);
	sigaddset(&faults, SIGSEGV);
	sigaddset(&faults, SIGBUS);
	pthread_sigmask(SIG_UNBLOCK, &faults, &mask);
	volatile int deadline = -1;
	if (sigsetjmp(escape, 0) == 0) {
		deadline = start_deadline();
		unwind(uc);
	}
	syscall(SYS_timer_delete, deadline);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);

	sigaction(SIGSEGV, &segv, NULL);
	sigaction(SIGBUS, &bus, NULL);
	PC(uc) = pc;
	SP(uc) = sp;
}

// Waits up to a second for another crashing thread.
static bool become_unwinder(void) {
	for (int tries = 0; tries < 1000; tries++) {
		long none = 0;
		if (atomic_compare_exchange_strong(&unwinder, &none, syscall(SYS_gettid))) {
			return true;
		}
		nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
	}
	return false;
}

void sluice_ctrace_collect(struct ctrace_stack *stack) {
	ucontext_t *uc = (ucontext_t *)stack->signal_context;
	if (uc == NULL || stack->max < 2) {
		stack->pcs[0] = 0;
		return;
	}
	const int saved_errno = errno;
	uintptr_t count = 0;
	if (PC(uc) != 0) { // zero ends the list
		stack->pcs[count++] = PC(uc);
	}
	// The unwinder takes locks that the interrupted code may hold, in a C++
	// throw or in dlopen. That risk is worth taking only once all is lost.
	if (ends_process(SIGINFO(uc)->si_signo)) {
		sluice_ctrace_expect_crash();
		if (unwinding_allowed && become_unwinder()) {
			walk.stack = stack;
			walk.started = false;
			walk.count = count;
			unwind_guarded(uc);
			count = walk.count;
			atomic_store(&unwinder, 0);
		}
	}
	if (count < stack->max) {
		stack->pcs[count] = 0;
	}
	errno = saved_errno;
}

static _Unwind_Reason_Code stop(struct _Unwind_Context *frame, void *unused) {
	(void)frame;
	(void)unused;
	return _URC_END_OF_STACK;
}

void sluice_ctrace_init(bool allowed) {
	unwinding_allowed = allowed;
	// The unwinder sets itself up on first use, which is better not done in a crash.
	_Unwind_Backtrace(stop, NULL);
}
