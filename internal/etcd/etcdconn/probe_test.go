package etcdconn

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/klog/v2"
)

func TestAFlappingVerdictIsLoggedAtABoundedRate(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	endpoint := "http://" + silent.Addr().String()
	client, err := Dial(storagebackend.TransportConfig{ServerList: []string{endpoint}})
	require.NoError(t, err)
	defer closeClient(client.Client)
	var lines []string
	defer klog.CaptureState().Restore()
	klog.SetLogger(funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))

	synctest.Test(t, func(t *testing.T) {
		p := newProbe(client.Client)
		p.answers[endpoint] = answer{Member: Member{Version: "3.7.5"}, cycle: 1}
		for i := range 100 {
			p.setDropsProgress(i%2 == 1)
		}
		require.Len(t, lines, logBurst)
		time.Sleep(logEvery)
		p.finish(1, time.Now())
		require.Len(t, lines, logBurst+1, "the state that lasted is logged in the end")
		require.Regexp(t, `"state"="unsupported".*drops them.*`+endpoint, lines[logBurst])
	})
}
