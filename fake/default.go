package fake

// DefaultViolations describes the first hundred violations on the devices that
// exist with no setup, such as cuda:0, so that a whole program can fail on a race.
// Without the fake tag there are none.
func DefaultViolations() []string { return defaultViolations() }
