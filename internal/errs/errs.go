// Package errs joins errors.
package errs

import "errors"

// Join is errors.Join that leaves a lone error as it is, so that == still works.
func Join(a, b error) error {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	return errors.Join(a, b)
}
