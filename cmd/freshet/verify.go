package main

import (
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/freshet-io/freshet/internal/command/server"
)

// verifyCommand is how serve runs this program again to check etcd's files. It is not for users.
const verifyCommand = "internal-verify-etcd"

func verifier(ctx context.Context, dir string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		self = os.Args[0]
	}
	return exec.CommandContext(ctx, self, verifyCommand, dir)
}

func verifyEtcd(args []string) error {
	if len(args) != 1 {
		return usageError{errors.New(verifyCommand + " takes one directory")}
	}
	return server.Verify(os.Stdout, args[0])
}
