package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/input"
)

// outFile is a file that is replaced whole or not at all.
type outFile struct {
	name    string      // as the user gave it
	path    string      // with links followed, so that they survive
	earlier fs.FileInfo // nil if there is no such file yet
}

// descriptorOf knows names such as /dev/stdout and /dev/fd/5.
func descriptorOf(name string) (fd int, ok bool) {
	own, err := filepath.EvalSymlinks("/proc/self/fd")
	if err != nil {
		return 0, false
	}
	for path := range links(name) {
		dir, base := filepath.Split(path)
		if dir, err := filepath.EvalSymlinks(dir); err == nil && dir == own {
			fd, err := strconv.Atoi(base)
			return fd, err == nil
		}
	}
	return 0, false
}

// links yields path and each target that it leads to. EvalSymlinks would refuse a
// link to a new file.
func links(path string) iter.Seq[string] {
	const most = 40 // as the kernel follows
	return func(yield func(string) bool) {
		for i := 0; i <= most && yield(path); i++ {
			target, err := os.Readlink(path)
			if err != nil {
				return
			}
			if !filepath.IsAbs(target) {
				target = beside(path, target)
			}
			path = target
		}
	}
}

// newOutFile finds out now whether name can be written later. source is the
// input, or nil. It leaves nothing behind, since the run may yet be killed.
func newOutFile(name string, source fs.FileInfo) (*outFile, error) {
	o := &outFile{name: name, path: name}
	return o, o.fault(o.probe(source))
}

func (o *outFile) probe(source fs.FileInfo) error {
	fd, open := descriptorOf(o.name)
	switch info, err := os.Stat(o.name); {
	case errors.Is(err, fs.ErrNotExist) && !open:
	case err != nil:
		return err
	case info.IsDir():
		return unix.EISDIR
	case source != nil && os.SameFile(info, source):
		return errors.New("it is the input")
	case open:
		return inherited(fd)
	default:
		o.earlier = info
		if err := unix.Access(o.name, unix.W_OK); err != nil || o.isSpecial() {
			return err
		}
	}
	for path := range links(o.name) {
		o.path = path
	}
	f, err := o.createDraft()
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// inherited refuses the process's own descriptors, which all close on exec, and
// those that are only for reading.
func inherited(fd int) error {
	closes, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if err != nil {
		return err
	}
	mode, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil && (closes&unix.FD_CLOEXEC != 0 || mode&unix.O_ACCMODE == unix.O_RDONLY) {
		return unix.EBADF
	}
	return err
}

// writeDescriptor shares fd's offset. Its name would open the file anew, and a rename
// would take the file from under its other writers.
func writeDescriptor(fd int, data []byte) error {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(own), "")
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// isSpecial reports a pipe or a device, which a rename would destroy.
func (o *outFile) isSpecial() bool { return o.earlier != nil && !o.earlier.Mode().IsRegular() }

// beside does not clean the path, which would misread ".." after a link.
func beside(path, name string) string {
	dir, _ := filepath.Split(path)
	return dir + name
}

// createDraft avoids CreateTemp, whose files only their owner can read.
func (o *outFile) createDraft() (*os.File, error) {
	return os.OpenFile(beside(o.path, ".sluice-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

func (o *outFile) write(data []byte) error {
	if fd, open := descriptorOf(o.name); open {
		return o.fault(writeDescriptor(fd, data))
	}
	if o.isSpecial() {
		return o.fault(os.WriteFile(o.path, data, 0))
	}
	f, err := o.createDraft()
	if err != nil {
		return o.fault(err)
	}
	if o.earlier != nil {
		err = f.Chmod(o.earlier.Mode().Perm())
	}
	if err == nil {
		_, err = f.Write(data)
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), o.path)
	}
	if err != nil {
		return errors.Join(o.fault(err), os.Remove(f.Name()))
	}
	return nil
}

// fault names the user's file in place of the draft.
func (o *outFile) fault(err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("cannot write %s: %w", input.Printable(o.name), err)
}
