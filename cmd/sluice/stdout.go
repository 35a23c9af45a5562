package main

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// claimStdout returns the only way left to standard output. What drivers and
// plugins print there goes to standard error, where it spoils no table or JSON.
func claimStdout() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err == nil {
		err = unix.Dup3(unix.Stderr, unix.Stdout, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("keeping standard output from plugins: %w", err)
	}
	unbufferCStdout()
	return os.NewFile(uintptr(fd), "/dev/stdout"), nil
}
