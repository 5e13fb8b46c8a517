// Package simulation tests the cache, with its lists and watches, beside a plain model.
//
// A seed picks the settings and the steps of one history: writes, faults of the
// source, and clients' requests. Each history runs on fake time, and is checked
// after each step, once all goroutines are blocked. To repeat a history:
//
//	go test ./simulation -seed 17 -histories 1
package simulation
