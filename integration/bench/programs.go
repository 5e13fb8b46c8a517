package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// These jobs are one command, in a module of its own, as it needs Kubernetes' controllers.
const (
	controllersJob = "Programs/Controllers"
	serversJob     = "Programs/Servers"
)

func (r *runner) runPrograms(ctx context.Context, job string) error {
	cmd := exec.CommandContext(ctx, "go", "-C", "controllers", "run", ".", fmt.Sprint("-servers=", job == serversJob),
		"-dump", r.dump, "-count", fmt.Sprint(r.count), "-plot", r.plot, "-profiles", r.profiles)
	cmd.Stdout = os.Stdout
	return inModule(cmd)
}
