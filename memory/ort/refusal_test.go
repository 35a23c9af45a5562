package ort

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExplainPassesOtherErrorsThrough(t *testing.T) {
	assert.NoError(t, Explain(nil))
	remember(errors.New("unrelated"))
	for _, text := range []string{"bad shape", "[sluice refusal 123456789]", "[sluice refusal 99999999999999999999999]"} {
		err := errors.New(text)
		assert.Same(t, err, Explain(err))
	}
}

func TestExplainNeverGivesALaterCause(t *testing.T) {
	cause, later := errors.New("cause"), errors.New("later")
	failure := fmt.Errorf("Run failed: %s", remember(cause))
	for range len(refusals.causes) - 1 {
		remember(later)
	}
	assert.ErrorIs(t, Explain(failure), cause)
	assert.ErrorIs(t, Explain(failure), failure)
	assert.EqualError(t, Explain(failure), failure.Error())
	remember(later)
	assert.Same(t, failure, Explain(failure))
}
