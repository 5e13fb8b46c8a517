// Package limits has the bounds that the cache and the store must agree on.
package limits

// ReplayBytes bounds the stored bytes that the replays of one transport hold at once.
// A cache that has dropped more than this since a revision does not ask for a replay from there.
const ReplayBytes = 64 << 20
