package eventlog

// Round is the cursors that are still to be woken.
//
// They take turns on one goroutine, so an idle watcher needs none of its own.
// One that has to wait calls Leave first: it keeps the goroutine, and the others
// go on without it.
type Round []*Cursor

// Run wakes each cursor. It may return before a part that was left is done.
func (r *Round) Run() {
	for len(*r) > 0 {
		next := (*r)[0]
		(*r)[0], *r = nil, (*r)[1:]
		next.wake(r)
	}
}

// Leave moves the rest of the round, which may be nil, to a new goroutine.
func (r *Round) Leave() {
	if r == nil || len(*r) == 0 {
		return
	}
	rest := *r
	*r = nil
	go rest.Run()
}
