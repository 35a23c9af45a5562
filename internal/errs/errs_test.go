package errs_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/errs"
)

func TestJoinLeavesALoneErrorAsItIs(t *testing.T) {
	a, b := errors.New("a"), errors.New("b")
	assert.NoError(t, errs.Join(nil, nil))
	assert.Same(t, a, errs.Join(a, nil))
	assert.Same(t, b, errs.Join(nil, b))
	assert.ErrorIs(t, errs.Join(a, b), a)
	assert.ErrorIs(t, errs.Join(a, b), b)
}
