package backing

// Sample is what the driver said of the card's memory at one moment.
type Sample struct {
	Known bool
	Free  int64
	// Foreign is in use, but not by this supply.
	Foreign int64
	// Capacity is what the supply could have held then, within its limit.
	Capacity int64
}

// Sample asks the driver what is free. Other processes can change the answer at any time.
func (s *Supply) Sample() Sample {
	sample := Sample{Capacity: s.Limit}
	if s.memoryInfo == nil {
		return sample
	}
	// Memory that moves during the call must not count as someone else's.
	reserved := s.Reserved.Now()
	free, total, err := s.memoryInfo()
	reserved = max(reserved, s.Reserved.Now())
	if s.Card.Health.Note(err) == nil {
		sample = Sample{Known: true, Free: free, Foreign: max(0, total-free-reserved), Capacity: min(s.Limit, reserved+free)}
	}
	s.lastSample.Store(&sample)
	return sample
}

// LastSample calls no driver.
func (s *Supply) LastSample() Sample {
	if sample := s.lastSample.Load(); sample != nil {
		return *sample
	}
	return Sample{Capacity: s.Limit}
}
