package etcdconn

import (
	"cmp"
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/freshet-io/freshet/feature"
)

// Member is an endpoint's answer to a probe.
type Member struct {
	ID      uint64
	Version string
	// DataBytes is the size of its data and their history, or zero if it did not say.
	DataBytes int64
}

// TooOld reports whether the member's version cannot be trusted with progress requests.
func (m Member) TooOld() bool {
	return feature.ForEtcd(map[string]string{"": m.Version}).State != feature.Supported
}

// Ask asks one endpoint for its version, on a new connection. If the endpoint refuses the call, Ask returns the error
// together with a member that is TooOld.
func Ask(ctx context.Context, client *clientv3.Client, endpoint string) (Member, error) {
	conn, err := client.Dial(endpoint)
	if err != nil {
		return Member{}, err
	}
	defer func() { _ = conn.Close() }()
	return askOn(ctx, conn)
}

func askOn(ctx context.Context, conn *grpc.ClientConn) (Member, error) {
	resp, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	switch code := status.Code(err); code {
	case codes.OK:
		return Member{ID: resp.GetHeader().GetMemberId(), Version: cmp.Or(resp.GetVersion(), "unknown"), DataBytes: resp.GetDbSizeInUse()}, nil
	case codes.Unimplemented, codes.PermissionDenied, codes.Unauthenticated, codes.InvalidArgument:
		return Member{Version: fmt.Sprintf("unknown (%s)", code)}, err
	default:
		return Member{}, err
	}
}
