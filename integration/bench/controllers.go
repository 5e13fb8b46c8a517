package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// controllersJob is a command in a module of its own, as it needs Kubernetes' controllers.
const controllersJob = "Controllers"

func (r *runner) runControllers(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "go", "-C", "controllers", "run", ".", "-dump", r.dump, "-count", fmt.Sprint(r.count), "-plot", r.plot, "-profiles", r.profiles)
	cmd.Stdout = os.Stdout
	return inModule(cmd)
}
