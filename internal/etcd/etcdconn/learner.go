package etcdconn

import (
	"context"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// FromLearner reports whether a learner refused a call, and so did not run it.
// It goes by the text, because the code is Unavailable up to etcd 3.5, and
// FailedPrecondition from 3.6.
func FromLearner(err error) bool {
	return err != nil && rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(rpctypes.ErrGRPCNotSupportedForLearner)
}

// respellRefusal gives an old learner's refusal the code of a new one. Only with
// that code does the etcd client take a write on to the next member.
func respellRefusal(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, conn, opts...)
	if FromLearner(err) {
		return rpctypes.ErrGRPCNotSupportedForLearner
	}
	return err
}
