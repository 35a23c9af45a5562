package requests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLimitOnRequests(t *testing.T) {
	const log = "TIMESTAMP,ContextTokens,GeneratedTokens\n1,1,1\n2,1,1\n"
	_, err := read("r.csv", strings.NewReader(log), 2)
	assert.NoError(t, err)
	_, err = read("r.csv", strings.NewReader(log+"3,1,1\n"), 2)
	assert.EqualError(t, err, "r.csv:4: more than 2 requests")
}
