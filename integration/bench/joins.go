package main

import (
	"context"
	"os"
	"os/exec"
)

// joinsJob has no layers to compare. It is made of Go benchmarks, which take their own samples.
const joinsJob = "Joins"

func runJoins(ctx context.Context) error {
	for _, args := range [][]string{
		{"-bench=JoinOfStores", "-benchtime=200x", "github.com/freshet-io/freshet/view"},
		{"-bench=Joins", "-benchtime=1x", "-tags=kube", "./kube"},
	} {
		cmd := exec.CommandContext(ctx, "go", append([]string{"test", "-vet=off", "-run=^$", "-timeout=1h"}, args...)...)
		cmd.Stdout = os.Stdout
		if err := inModule(cmd); err != nil {
			return err
		}
	}
	return nil
}
