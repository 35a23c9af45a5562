// A library's static constructors run inside dlopen. An exception from one
// cannot be survived there: uncaught it aborts, and caught it leaves the dynamic
// linker locked for every other thread. So a forked child loads the library
// first, which also exposes constructors that crash or exit.
#include "trampoline.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>

namespace {

// A child may hang on a lock that another thread held at the fork, which says
// nothing about the library.
constexpr std::chrono::seconds patience{10};

constexpr size_t verdict_size = 2200; // within PIPE_BUF, so it arrives whole

int verdict_pipe; // set only in the child

// An empty verdict means that the child survived.
[[noreturn]] void tell(const char *verdict) {
	_exit(write(verdict_pipe, verdict, strlen(verdict) + 1) < 0);
}

[[noreturn]] void tell_exception() {
	if (!std::current_exception())
		tell("a static constructor called std::terminate");
	const char *what = nullptr;
	try {
		throw;
	} catch (...) {
		what = sluice::caught(SL_InitPlugin).what;
	}
	char verdict[verdict_size];
	snprintf(verdict, sizeof verdict, "a static constructor threw: %s", what != nullptr ? what : "");
	tell(verdict);
}

[[noreturn]] void child(const char *path, int pipe) {
	verdict_pipe = fcntl(pipe, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	// Go's handlers cannot work without its other threads.
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	const rlimit no_core{0, 0};
	setrlimit(RLIMIT_CORE, &no_core);
	int null = open("/dev/null", O_WRONLY);
	dup2(null, STDOUT_FILENO);
	dup2(null, STDERR_FILENO);
	// Being the newest, this keeps the parent's exit handlers from running.
	atexit([] { tell("a static constructor called exit"); });
	std::set_terminate(tell_exception);
	try {
		dlopen(path, RTLD_NOW | RTLD_LOCAL); // if it fails, the parent's will say why
	} catch (...) {
		tell_exception();
	}
	tell("");
}

bool readable(int pipe) {
	using namespace std::chrono;
	const auto deadline = steady_clock::now() + patience;
	for (;;) {
		auto left = duration_cast<milliseconds>(deadline - steady_clock::now()).count();
		pollfd ask{pipe, POLLIN, 0};
		int ready = poll(&ask, 1, left > 0 ? static_cast<int>(left) : 0);
		if (ready >= 0 || errno != EINTR)
			return ready > 0;
	}
}

} // namespace

char *sl_plugin_trial(const char *path) {
	int pipes[2];
	if (pipe2(pipes, O_CLOEXEC) != 0)
		return nullptr;
	pid_t pid = fork();
	if (pid == 0)
		child(path, pipes[1]);
	close(pipes[1]);
	char verdict[verdict_size + 1] = "";
	if (pid > 0) {
		bool answered = readable(pipes[0]);
		bool died = answered && read(pipes[0], verdict, verdict_size) == 0;
		int status = 0;
		if (!answered) { // a process that the child started may be holding the pipe open
			siginfo_t ended{};
			died = waitid(P_PID, pid, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid != 0;
			kill(pid, SIGKILL);
		}
		while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
		}
		if (died && WIFSIGNALED(status))
			snprintf(verdict, sizeof verdict, "loading it crashes: %s", strsignal(WTERMSIG(status)));
		else if (died)
			snprintf(verdict, sizeof verdict, "loading it exits with status %d", WEXITSTATUS(status));
	}
	close(pipes[0]);
	return verdict[0] != '\0' ? strdup(verdict) : nullptr;
}
