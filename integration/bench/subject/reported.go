//go:build !peer && !released

package main

import insight "github.com/freshet-io/freshet/internal/base/report"

func init() {
	reportedBytes = func() (total int64) {
		for _, resource := range insight.Make().Resources {
			total += resource.Bytes.Total()
		}
		return total
	}
}
