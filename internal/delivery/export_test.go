package delivery

// SharedEvents is for tests.
type SharedEvents = sharedEvents

const SharedBytes, SharedLifetime = sharedBytes, sharedLifetime

func (s *sharedEvents) Deflate(plain []byte) []byte { return s.deflate(plain, &window{}) }
