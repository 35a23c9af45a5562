package trace

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/sluice/sluice/internal/input"
)

// These match a comment in lower case with no white space.
var (
	recordingHeader  = regexp.MustCompile(`^sluicerecording(\d+)$`)
	recordingTrailer = regexp.MustCompile(`^endofrecording:(\d+)events?(,stoppedearly)?$`)
)

// recording follows the comments with which a pool's recorder frames a native trace.
type recording struct{ begun, ended, early bool }

func (r *recording) unfinished() bool { return r.begun && !r.ended }

// readComment takes a line that is all comment, and the number of events above it.
func (r *recording) readComment(comment []byte, events int) error {
	if comment = bytes.ToLower(comment); !bytes.Contains(comment, []byte("recording")) {
		return nil
	}
	comment = bytes.Join(bytes.Fields(comment), nil)
	if header := recordingHeader.FindSubmatch(comment); header != nil {
		switch {
		case string(header[1]) != "1":
			return fmt.Errorf("the recording has version %s, and this sluice reads only version 1: use a newer one", input.Excerpt(header[1]))
		case r.begun || r.ended || events > 0:
			return errors.New("a recording begins in the middle of the file: keep each in a file of its own")
		}
		r.begun = true
	} else if trailer := recordingTrailer.FindSubmatch(comment); trailer != nil {
		if string(trailer[1]) != strconv.Itoa(events) {
			return fmt.Errorf("the recording's last line counts %s events, but the file has %d: lines were lost or added", input.Excerpt(trailer[1]), events)
		}
		r.ended, r.early = true, len(trailer[2]) > 0
	}
	return nil
}

// explain tells the user how the recording ended, if that was not well.
func (r *recording) explain(b *builder) {
	switch {
	case r.unfinished():
		b.note("The recording is unfinished: it has no end line, so its program was still running or died, or the file was cut.")
		b.file.whyEmpty = "the recording is unfinished, and breaks off before its first allocation"
	case r.early:
		b.note("The recording stopped early, because its writer failed or fell behind. The pool's later events are missing.")
		b.file.whyEmpty = "the recording stopped early, before its first allocation"
	case r.ended:
		b.file.whyEmpty = "the pool held and allocated no device memory while it was recorded"
	}
}
