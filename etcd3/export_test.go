package etcd3

import "time"

// SetPatience shortens the wait for etcd. Call it before the store is used.
func (s *Store) SetPatience(d time.Duration) { s.patience = d }
