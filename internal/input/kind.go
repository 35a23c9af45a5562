package input

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

// Kind is the syntax of an input.
type Kind int

// The kinds that have a reader.
const (
	Text Kind = iota
	JSON
	Pickle
)

const (
	checkpoint = "a checkpoint from torch.save, which holds tensors and no history of allocations"
	unpack     = ": unpack it first"
)

// strangers are files that get picked by mistake. The first match counts.
var strangers = []struct {
	at          int
	magic, clue string // clue may be anywhere in the head
	what        string
}{
	{0, "PK\x03\x04", "data.pkl", checkpoint},
	{2, "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", "", checkpoint},
	{0, "PK\x03\x04", "xl/", "a spreadsheet: save it as CSV"},
	{0, "PK\x03\x04", "opendocument.spreadsheet", "a spreadsheet: save it as CSV"},
	{0, "PK\x03\x04", "", "a zip archive" + unpack},
	{257, "ustar", "\x00", "a tar archive" + unpack},
	{0, gzipMagic, "", "gzipped twice" + unpack},
	{0, "\x28\xb5\x2f\xfd", "", "compressed with zstd" + unpack},
	{0, "\xfd7zXZ\x00", "", "compressed with xz" + unpack},
	{4, "1AY&SY", "BZh", "compressed with bzip2" + unpack},
	{0, "\x7fELF", "", "an ELF program or library"},
	{0, "\x89PNG", "", "a PNG image"},
	{0, "\xff\xd8\xff", "", "a JPEG image"},
	{0, "%PDF-", "", "a PDF document"},
	{0, "SQLite format 3\x00", "", "an SQLite database"},
	{0, "(dp0", "", "a pickle of protocol 0: write it with protocol 2 or later"},
	{0, "}q\x00", "", "a pickle of protocol 1: write it with protocol 2 or later"},
	{0, "version https://git-lfs", "", `a Git LFS pointer: fetch the file itself with "git lfs pull"`},
}

// A title such as "[run 3]" does not match.
var jsonStart = regexp.MustCompile(`^\s*(\{\s*("|\}|$)|\[\s*([\[\]{]|$))`)

// Kind looks at the start of an input that has not been read from. If no reader is
// for it, the error says that it is not the wanted thing, and what it is.
func (s *Source) Kind(wanted string) (Kind, error) {
	head := s.head()
	for _, stranger := range strangers {
		if bytes.HasPrefix(head[min(stranger.at, len(head)):], []byte(stranger.magic)) && bytes.Contains(head, []byte(stranger.clue)) {
			return 0, s.Mistaken(wanted, stranger.what)
		}
	}
	switch zero := bytes.IndexByte(head, 0); {
	case len(head) >= 2 && head[0] == 0x80 && head[1] >= 2 && head[1] < '\t':
		return Pickle, nil
	case jsonStart.Match(head):
		return JSON, nil
	case zero >= 0 && !strings.ContainsAny(string(head[:zero]), "\r\n"): // else a line number says more
		return 0, s.Mistaken(wanted, "binary data that begins with "+Excerpt(head[:min(len(head), 16)]))
	}
	return Text, nil
}

// Mistaken is the error for an input that is something else than was wanted.
func (s *Source) Mistaken(wanted, what string) error { return s.Fault(mistaken(wanted, what)) }

func mistaken(wanted, what string) error { return fmt.Errorf("this is no %s: it is %s", wanted, what) }
