package llama2c

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// Token is an index into a model's vocabulary.
type Token int32

// Every vocabulary starts with these, which stand for no text.
const (
	Unknown Token = iota
	Begin
	End
	firstText
)

const maxPieceSize = 1 << 10

// Tokenizer turns text into tokens and back. It is safe from any goroutine.
type Tokenizer struct {
	pieces []string
	scores []float32
	// words leaves out the special and byte tokens, so no prompt can spell one.
	words map[string]Token
	bytes [256]Token
}

// ReadTokenizer reads the tokenizer of a model that has so many tokens.
func ReadTokenizer(path string, vocabulary int64) (*Tokenizer, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	t := &Tokenizer{words: map[string]Token{}}
	if err := errors.Join(t.read(bufio.NewReader(file), vocabulary), file.Close()); err != nil {
		return nil, fmt.Errorf("tokenizer %q: %w", path, err)
	}
	return t, nil
}

func (t *Tokenizer) read(r *bufio.Reader, vocabulary int64) error {
	var longest int32
	if err := binary.Read(r, binary.LittleEndian, &longest); err != nil {
		return truncated(err, "its header")
	}
	if longest < 1 || longest > maxPieceSize {
		return fmt.Errorf("its header gives a longest token of %d bytes, outside 1 to %d; is it a llama2.c tokenizer?", longest, maxPieceSize)
	}
	for i := int64(0); ; i++ {
		switch _, err := r.Peek(1); {
		case err == nil && i == vocabulary:
			return fmt.Errorf("it goes on after the model's %d tokens; is it another model's?", vocabulary)
		case err == nil:
			if err := t.readToken(r, longest); err != nil {
				return err
			}
		case !errors.Is(err, io.EOF):
			return err
		case i < vocabulary:
			return fmt.Errorf("it has %d tokens, and the model has %d; is it truncated, or another model's?", i, vocabulary)
		case i < int64(firstText):
			return fmt.Errorf("it has %d tokens, and the special ones alone are %d", i, firstText)
		default:
			return nil
		}
	}
}

func (t *Tokenizer) readToken(r io.Reader, longest int32) error {
	token := Token(len(t.pieces))
	name := "token " + strconv.Itoa(int(token))
	var entry struct {
		Score float32
		Size  int32
	}
	if err := binary.Read(r, binary.LittleEndian, &entry); err != nil {
		return truncated(err, name)
	}
	if entry.Size < 0 || entry.Size > longest || !finite(entry.Score) {
		return fmt.Errorf("%s has the score %v and %d bytes, where its header allows %d; is it a llama2.c tokenizer?",
			name, entry.Score, entry.Size, longest)
	}
	spelling := make([]byte, entry.Size)
	if _, err := io.ReadFull(r, spelling); err != nil {
		return truncated(err, name)
	}

	piece := string(spelling)
	switch b, isByte := spelledByte(piece); {
	case token < firstText:
		piece = ""
	case isByte:
		piece, t.bytes[b] = string([]byte{b}), token
	case piece != "": // which is how join marks a swallowed word
		t.words[piece] = token
	}
	t.pieces, t.scores = append(t.pieces, piece), append(t.scores, entry.Score)
	return nil
}

// spelledByte reads a piece such as "<0x0A>".
func spelledByte(piece string) (byte, bool) {
	if len(piece) != len("<0x0A>") || piece[:3] != "<0x" || piece[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(piece[3:5], 16, 8)
	return byte(b), err == nil
}

func truncated(err error, where string) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("it is truncated in %s", where)
	}
	return err
}

// Decode returns the text of tokens that follow previous. Byte tokens can leave
// it invalid as UTF-8.
func (t *Tokenizer) Decode(previous Token, tokens []Token) string {
	var text strings.Builder
	for _, token := range tokens {
		piece := t.pieces[token]
		if previous == Begin { // Encode put this space there
			piece = strings.TrimPrefix(piece, " ")
		}
		text.WriteString(piece)
		previous = token
	}
	return text.String()
}
