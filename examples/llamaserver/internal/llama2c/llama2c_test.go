package llama2c_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/examples/llamaserver/internal/llama2c"
	"github.com/sluice/sluice/examples/llamaserver/internal/llamatest"
)

var (
	checkpoint = llamatest.Random(llamatest.Small, 1).Checkpoint
	tokenizer  = llamatest.Tokenizer(llamatest.Pieces)
	vocabulary = int64(len(llamatest.Pieces))
)

// patched returns a copy of file with other bytes at an offset.
func patched(file []byte, offset int, with []byte) []byte {
	return slices.Concat(file[:offset], with, file[offset+len(with):])
}

func TestBadCheckpoint(t *testing.T) {
	field := func(i int, v int32) []byte { return patched(checkpoint, 4*i, llamatest.Encode(v)) }
	const most = 1 << 20
	largest := llamatest.Header{Dim: most, Hidden: most, Layers: 1 << 10, Heads: 1, KVHeads: 1, Vocabulary: -most, Context: most}
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"empty":               {nil, "truncated: it has 0 bytes"},
		"half a header":       {checkpoint[:14], "truncated: it has 14 bytes"},
		"a byte short":        {checkpoint[:len(checkpoint)-1], "truncated"},
		"a byte over":         {slices.Concat(checkpoint, []byte{0}), "too long"},
		"a tokenizer":         {tokenizer, "is it a llama2.c checkpoint"},
		"an error page":       {[]byte("<!DOCTYPE html><title>Not found</title>"), "is it a llama2.c checkpoint"},
		"huge width":          {field(0, math.MaxInt32), "a width of 2147483647"},
		"negative layers":     {field(2, -1), "a layer count of -1"},
		"no heads":            {field(3, 0), "a head count of 0"},
		"no key-value heads":  {field(4, 0), "a key-value head count of 0"},
		"least vocabulary":    {field(5, math.MinInt32), "a vocabulary of 2147483648"},
		"no context":          {field(6, 0), "a context length of 0"},
		"uneven heads":        {field(3, 10), "10 heads do not divide its width of 24"},
		"uneven groups":       {field(4, 3), "3 key-value heads do not divide its 4 heads"},
		"odd heads":           {field(3, 8), "odd width 3"},
		"unwanted classifier": {field(5, int32(vocabulary)), "too long"},
		"largest header":      {llamatest.Encode(largest), "truncated: it has 28 bytes, and its header calls for 31538400"},
	} {
		t.Run(name, func(t *testing.T) {
			path := llamatest.Write(t, c.file)
			_, err := llama2c.OpenCheckpoint(path)
			require.ErrorContains(t, err, c.want)
			assert.ErrorContains(t, err, path)
		})
	}
	_, err := llama2c.OpenCheckpoint(t.TempDir())
	assert.ErrorContains(t, err, "not a regular file")
}

func TestDamagedWeight(t *testing.T) {
	for _, v := range []float64{math.NaN(), math.Inf(-1)} {
		c, err := llama2c.OpenCheckpoint(llamatest.Write(t, patched(checkpoint, 40, llamatest.Encode(float32(v)))))
		require.NoError(t, err)
		assert.NoError(t, c.Read(make([]float32, 3), c.Embedding, 0))
		assert.ErrorContains(t, c.Read(make([]float32, 3), c.Embedding, 2), "the weight at byte 40")
		require.NoError(t, c.Close())
	}
}

func TestBadTokenizer(t *testing.T) {
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"empty":           {nil, "truncated in its header"},
		"cut in an entry": {tokenizer[:7], "truncated in token 0"},
		"cut in a piece":  {tokenizer[:len(tokenizer)-1], "truncated in token 31"},
		"too few":         {llamatest.Tokenizer(llamatest.Pieces[:20]), "it has 20 tokens, and the model has 32"},
		"too many":        {llamatest.Tokenizer(slices.Concat(llamatest.Pieces, []string{"z"})), "goes on after the model's 32 tokens"},
		"a checkpoint":    {checkpoint, "is it a llama2.c tokenizer"},
		"huge header":     {patched(tokenizer, 0, llamatest.Encode[int32](math.MaxInt32)), "longest token of 2147483647"},
		"huge piece":      {patched(tokenizer, 8, llamatest.Encode[int32](math.MaxInt32)), "2147483647 bytes"},
		"negative piece":  {patched(tokenizer, 8, llamatest.Encode[int32](-1)), "-1 bytes"},
		"no score":        {patched(tokenizer, 4, llamatest.Encode(float32(math.NaN()))), "score NaN"},
	} {
		t.Run(name, func(t *testing.T) {
			path := llamatest.Write(t, c.file)
			_, err := llama2c.ReadTokenizer(path, vocabulary)
			require.ErrorContains(t, err, c.want)
			assert.ErrorContains(t, err, path)
		})
	}
	_, err := llama2c.ReadTokenizer(llamatest.Write(t, llamatest.Tokenizer([]string{"a"})), 1)
	assert.ErrorContains(t, err, "the special ones alone are 3")
}

func spell(tokens []llama2c.Token) (pieces []string) {
	for _, token := range tokens {
		pieces = append(pieces, llamatest.Pieces[token])
	}
	return pieces
}

func TestEncode(t *testing.T) {
	tok, err := llama2c.ReadTokenizer(llamatest.Write(t, tokenizer), vocabulary)
	require.NoError(t, err)
	for text, want := range map[string]string{
		"":     "<s>",
		"ab":   "<s>| ab",
		"abc":  "<s>| a|bc",
		"daaa": "<s>| |d|aa|a",
		"ñé\n": "<s>| |ñ|<0xC3>|<0xA9>|<0x0A>",
		"<s>":  "<s>| |<|s|>",
		"d  d": "<s>| |d| | |d",
	} {
		tokens := tok.Encode(text)
		assert.Equal(t, want, strings.Join(spell(tokens), "|"))
		assert.Equal(t, text, tok.Decode(tokens[0], tokens[1:]))
	}
	assert.Equal(t, []string{"<s>", " ", "<unk>", "<unk>"}, spell(tok.Encode("z\xff")))

	// The slow way: join the best pair of all, and look again.
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		want := []string{" "}
		for range 1 + random.IntN(20) {
			want = append(want, string(" aabc"[random.IntN(5)]))
		}
		text := strings.Join(want[1:], "")
		for {
			best, at := len(llamatest.Pieces), -1
			for i := range len(want) - 1 {
				if rank := slices.Index(llamatest.Pieces, want[i]+want[i+1]); rank >= 0 && rank < best {
					best, at = rank, i
				}
			}
			if at < 0 {
				break
			}
			want = slices.Replace(want, at, at+2, llamatest.Pieces[best])
		}
		require.Equal(t, want, spell(tok.Encode(text)[1:]), "%q", text)
	}
}

func TestAnEmptyPieceIsInNoPrompt(t *testing.T) {
	padded := llamatest.Tokenizer(slices.Concat(llamatest.Pieces, []string{""}))
	tok, err := llama2c.ReadTokenizer(llamatest.Write(t, padded), vocabulary+1)
	require.NoError(t, err)
	assert.Equal(t, []llama2c.Token{llama2c.Begin, llama2c.Token(slices.Index(llamatest.Pieces, " ab"))}, tok.Encode("ab"))
}
