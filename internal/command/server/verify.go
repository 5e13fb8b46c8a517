package server

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"

	"github.com/freshet-io/freshet/internal/etcd/embedded"
)

// verifierStack ends the recursion through pages that refer to each other.
const verifierStack = 16 << 20

// Verify is what the process of Options.Verifier must do. It writes the path of
// each file before it reads it, because damage can end the process at any point.
func Verify(out io.Writer, dir string) error {
	debug.SetMaxStack(verifierStack)
	return embedded.Verify(dir, func(path string) { _, _ = fmt.Fprint(out, path, "\x00") })
}

// verify has another process read etcd's files, and turns its end into one line.
func verify(ctx context.Context, verifier func(context.Context, string) *exec.Cmd, dir string) error {
	files, err := os.ReadDir(dir)
	if verifier == nil || err == nil && len(files) == 0 {
		return nil
	}
	var paths, complaint strings.Builder
	cmd := verifier(ctx, dir)
	cmd.Stdout = &paths
	cmd.Stderr = &complaint
	err = cmd.Run()
	if err == nil {
		return nil
	}
	read := strings.FieldsFunc(paths.String(), func(r rune) bool { return r == 0 })
	cause, _, _ := strings.Cut(complaint.String(), "\n")
	if len(read) == 0 || cause == "" {
		return fmt.Errorf("checking its files: %w", err)
	}
	for _, prefix := range []string{"freshet: ", "panic: "} {
		cause = strings.TrimPrefix(cause, prefix)
	}
	return fmt.Errorf("%s is damaged or unreadable, and was left as it is: %s", read[len(read)-1], cause)
}
