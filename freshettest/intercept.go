package freshettest

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (e *Etcd) reportVersion(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	resp, err := handle(ctx, req)
	if report, ok := resp.(*pb.StatusResponse); ok && err == nil && e.version != "" {
		report.Version = e.version
	}
	return resp, err
}

// endWith breaks each stream when alive ends, as a server that goes down does.
func endWith(alive context.Context) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		ctx, cancel := context.WithCancel(stream.Context())
		defer cancel()
		defer context.AfterFunc(alive, cancel)()
		err := handle(server, streamIn{stream, ctx})
		if alive.Err() != nil {
			return status.Error(codes.Unavailable, "etcd is stopping")
		}
		return err
	}
}

type streamIn struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamIn) Context() context.Context { return s.ctx }
