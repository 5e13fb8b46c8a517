package etcd3

import "time"

// SetTimeout shortens the wait for etcd. Call it before the store is used.
func (s *Store) SetTimeout(d time.Duration) { s.timeout = d }
