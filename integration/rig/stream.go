package rig

import (
	"context"
	"io"
)

// EndQuietly gives a body that ends with ctx, as a closed connection does.
func EndQuietly(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { _ = body.Close() })
	go func() {
		_, _ = io.Copy(in, body)
		_ = in.Close()
	}()
	return out
}
