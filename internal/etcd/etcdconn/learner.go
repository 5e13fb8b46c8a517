package etcdconn

import (
	"context"
	"math/rand/v2"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	// learnerTries bounds how often one stream is offered to a learner.
	learnerTries = 30
	// learnerPauseStep is how much the longest pause grows with each try. All pauses together take about a second,
	// like the etcd client's own retries of other calls.
	learnerPauseStep = 5 * time.Millisecond
)

// RetryPastLearners calls openStream until a member other than a learner answers, and returns the last call's error.
// The etcd client does not retry streams, but it opens each new stream on the next connected member. So each endpoint
// is tried once before the first pause.
func RetryPastLearners(ctx context.Context, client *clientv3.Client, openStream func() error) error {
	endpoints := len(client.Endpoints())
	for tries := 1; ; tries++ {
		err := openStream()
		if !FromLearner(err) || endpoints == 1 || tries == learnerTries {
			return err
		}
		if tries < endpoints {
			continue
		}
		// The pause grows, because the voters may still be connecting. It is
		// random, because streams that open together could keep meeting the learner.
		pause := rand.N(time.Duration(tries) * learnerPauseStep)
		if !group.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// FromLearner reports whether a learner refused a call, and so did not run it.
// It goes by the text, because the code is Unavailable up to etcd 3.5, and
// FailedPrecondition from 3.6.
func FromLearner(err error) bool {
	return err != nil && rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(rpctypes.ErrGRPCNotSupportedForLearner)
}

// normalizeLearnerError gives the refusal of a learner before etcd 3.6 the gRPC code of later versions. The etcd
// client retries a write on the next member only for that code.
func normalizeLearnerError(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, conn, opts...)
	if FromLearner(err) {
		return rpctypes.ErrGRPCNotSupportedForLearner
	}
	return err
}
