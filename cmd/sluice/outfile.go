package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/input"
)

// outFile is a file that is replaced whole or not at all.
type outFile struct {
	name    string      // as the user gave it
	path    string      // with links followed, so that they survive
	earlier fs.FileInfo // nil if there is no such file yet
}

// newOutFile finds out now whether name can be written later. source is the
// input, or nil. It leaves nothing behind, since the run may yet be killed.
func newOutFile(name string, source fs.FileInfo) (*outFile, error) {
	o := &outFile{name: name, path: name}
	return o, o.fault(o.probe(source))
}

func (o *outFile) probe(source fs.FileInfo) error {
	switch info, err := os.Stat(o.name); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case info.IsDir():
		return unix.EISDIR
	case source != nil && os.SameFile(info, source):
		return errors.New("it is the input")
	default:
		o.earlier = info
		if err := unix.Access(o.name, unix.W_OK); err != nil || o.isSpecial() {
			return err
		}
	}
	// This ends, since Stat met no loop. EvalSymlinks would refuse a link to a new file.
	for target, err := os.Readlink(o.path); err == nil; target, err = os.Readlink(o.path) {
		if !filepath.IsAbs(target) {
			target = o.beside(target)
		}
		o.path = target
	}
	f, err := o.createDraft()
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// isSpecial reports a pipe or a device, which a rename would destroy.
func (o *outFile) isSpecial() bool { return o.earlier != nil && !o.earlier.Mode().IsRegular() }

// beside does not clean the path, which would misread ".." after a link.
func (o *outFile) beside(name string) string {
	dir, _ := filepath.Split(o.path)
	return dir + name
}

// createDraft avoids CreateTemp, whose files only their owner can read.
func (o *outFile) createDraft() (*os.File, error) {
	return os.OpenFile(o.beside(".sluice-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

func (o *outFile) write(data []byte) error {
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
