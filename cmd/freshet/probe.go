package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/command/probe"
)

func probeEtcd(ctx context.Context, args []string) error {
	var etcd storagebackend.TransportConfig
	flags := newFlags("probe", &etcd)
	output := flags.StringP("output", "o", "table", "`format`: table or json")
	timeout := flags.Duration("timeout", 5*time.Second, "how long to wait for the endpoints")
	switch err := parse(flags, args, &etcd); {
	case err != nil:
		return err
	case len(etcd.ServerList) == 0:
		return usageError{errors.New("--etcd-servers is required")}
	case *output != "table" && *output != "json":
		return usageError{fmt.Errorf("--output %q is neither table nor json", *output)}
	case *timeout <= 0:
		return usageError{errors.New("--timeout must be positive")}
	}

	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	report, err := probe.Run(ctx, etcd)
	if err != nil {
		return err
	}
	if *output == "json" {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		err = report.WriteTable(os.Stdout)
	}
	if err == nil && !report.WatchList {
		err = errors.New("watch-list would be refused: " + report.Reason)
	}
	return err
}
