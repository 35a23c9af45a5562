package main

import (
	"errors"
	"strings"

	"github.com/sluice/sluice/internal/bytesize"
)

// sizeFlag is an amount of memory, or 0 if none was given.
type sizeFlag int64

func (f *sizeFlag) Type() string { return "size" }

func (f *sizeFlag) Set(text string) error {
	n, err := bytesize.Parse(text)
	*f = sizeFlag(n)
	return err
}

func (f *sizeFlag) String() string {
	if *f == 0 {
		return ""
	}
	return bytesize.Format(int64(*f))
}

// specFlag names a device. It refuses the empty string, so that an unset shell
// variable does not select the default in silence.
type specFlag string

func (f *specFlag) Type() string   { return "spec" }
func (f *specFlag) String() string { return string(*f) }

func (f *specFlag) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("name a device, such as cuda:0 or host")
	}
	*f = specFlag(text)
	return nil
}

// pathsFlag gathers the values of a repeated flag, commas and all.
type pathsFlag []string

func (f *pathsFlag) Type() string   { return "path" }
func (f *pathsFlag) String() string { return strings.Join(*f, " ") }

func (f *pathsFlag) Set(text string) error {
	if text == "" {
		return errors.New("name a shared library, such as ./libmine.so")
	}
	*f = append(*f, text)
	return nil
}

// outFlag names a file to write.
type outFlag string

func (f *outFlag) Type() string   { return "file" }
func (f *outFlag) String() string { return string(*f) }

func (f *outFlag) Set(text string) error {
	// The second is a forgotten name, which would swallow the next flag.
	if text == "" || strings.HasPrefix(text, "-") {
		return errors.New("name a file to write, such as replay.html")
	}
	*f = outFlag(text)
	return nil
}
