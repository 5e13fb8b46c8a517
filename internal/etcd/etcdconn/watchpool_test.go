package etcdconn

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

// The watch on compactions never ends, and may open after the first client has filled up.
func TestOnlyTheLastWatchClientOutlastsItsUsers(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	p := &watchPool{transport: storagebackend.TransportConfig{ServerList: []string{"http://" + silent.Addr().String()}}}
	defer p.close()

	first, err := p.join()
	require.NoError(t, err)
	p.countOpen(first, 1)
	require.True(t, p.markFull(first))
	second, err := p.join()
	require.NoError(t, err)
	require.NotSame(t, first, second)

	p.leave(first)
	require.Len(t, p.all, 1)
	require.Error(t, first.client.Ctx().Err(), "the idle client is closed")
	p.leave(second)
	require.NoError(t, second.client.Ctx().Err(), "one client stays for the next watch")
}
