package etcdconn

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

// The watch on compactions never ends, and may open after the first lane has filled up.
func TestOnlyTheLastLaneOutlastsItsUsers(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	ls, err := dialLanes(storagebackend.TransportConfig{ServerList: []string{"http://" + silent.Addr().String()}})
	require.NoError(t, err)
	defer ls.close()

	first, err := ls.join()
	require.NoError(t, err)
	ls.countOpen(first, 1)
	require.True(t, ls.markFull(first))
	second, err := ls.join()
	require.NoError(t, err)
	require.NotSame(t, first, second)

	ls.leave(first)
	require.Len(t, ls.all, 1)
	require.Error(t, first.client.Ctx().Err(), "the idle client is closed")
	ls.leave(second)
	require.NoError(t, second.client.Ctx().Err(), "one client stays for the next watch")
}
