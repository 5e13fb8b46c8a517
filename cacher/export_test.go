package cacher

import "time"

// CheckEvery shortens the interval of the periodic comparison.
func CheckEvery(interval time.Duration) func(*Config) {
	return func(c *Config) { c.checkEvery = interval }
}

// IndexLifetime shortens the time for which an unused index is kept.
func IndexLifetime(lifetime time.Duration) func(*Config) {
	return func(c *Config) { c.indexLifetime = lifetime }
}
