package cacher

import "time"

// CheckEvery shortens the interval of the periodic comparison.
func CheckEvery(interval time.Duration) func(*Config) {
	return func(c *Config) { c.checkEvery = interval }
}
