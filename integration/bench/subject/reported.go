//go:build !peer

package main

import "github.com/freshet-io/freshet/internal/monitor"

func init() {
	reportedBytes = func() (total int64) {
		for _, resource := range monitor.Report().Resources {
			total += resource.Bytes.Total()
		}
		return total
	}
}
