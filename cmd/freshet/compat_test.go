package main

import (
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/command/server"
)

// releasedFlags is what users' scripts may rely on. A release adds rows, and changes none.
var releasedFlags = []struct{ command, name, shorthand, kind, byDefault string }{
	{"serve", "etcd-servers", "", "stringSlice", "[]"},
	{"serve", "etcd-cafile", "", "string", ""},
	{"serve", "etcd-certfile", "", "string", ""},
	{"serve", "etcd-keyfile", "", "string", ""},
	{"serve", "etcd-prefix", "", "string", "/registry"},
	{"serve", "etcd-compaction-interval", "", "duration", "5m0s"},
	{"serve", "etcd-quota", "", "quantity", "2Gi"},
	{"serve", "data-dir", "", "string", ".freshet"},
	{"serve", "listen", "", "string", "127.0.0.1:6443"},
	{"serve", "v", "v", "Level", "0"},

	{"probe", "etcd-servers", "", "stringSlice", "[]"},
	{"probe", "etcd-cafile", "", "string", ""},
	{"probe", "etcd-certfile", "", "string", ""},
	{"probe", "etcd-keyfile", "", "string", ""},
	{"probe", "etcd-prefix", "", "string", "/registry"},
	{"probe", "output", "o", "string", "table"},
	{"probe", "timeout", "", "duration", "5s"},

	{"inspect", "kubeconfig", "", "string", ""},
	{"inspect", "context", "", "string", ""},
	{"inspect", "server", "s", "string", ""},
	{"inspect", "token", "", "string", ""},
	{"inspect", "as", "", "string", ""},
	{"inspect", "certificate-authority", "", "string", ""},
	{"inspect", "tls-server-name", "", "string", ""},
	{"inspect", "insecure-skip-tls-verify", "", "bool", "false"},
	{"inspect", "resource", "r", "string", ""},
	{"inspect", "output", "o", "string", "table"},
	{"inspect", "watch", "w", "bool", "false"},
	{"inspect", "interval", "", "duration", "2s"},

	{"migrate-owners", "kubeconfig", "", "string", ""},
	{"migrate-owners", "context", "", "string", ""},
	{"migrate-owners", "server", "s", "string", ""},
	{"migrate-owners", "resource", "", "string", ""},
	{"migrate-owners", "kind", "", "string", ""},
	{"migrate-owners", "skip", "", "stringSlice", "[]"},
	{"migrate-owners", "source-uids", "", "string", ""},
	{"migrate-owners", "dry-run", "", "bool", "false"},
}

func TestReleasedFlags(t *testing.T) {
	commands := map[string]*pflag.FlagSet{
		"serve":          serveFlags(&server.Options{}),
		"probe":          probeFlags(&probeOptions{}),
		"inspect":        inspectFlags(&inspectOptions{}),
		"migrate-owners": ownersFlags(&ownersOptions{}),
	}
	for _, want := range releasedFlags {
		t.Run(want.command+" --"+want.name, func(t *testing.T) {
			got := commands[want.command].Lookup(want.name)
			require.NotNil(t, got, "the flag is gone")
			require.Equal(t, want.kind, got.Value.Type(), "its type")
			require.Equal(t, want.byDefault, got.DefValue, "its default")
			// A flag that had no shorthand may gain one.
			if want.shorthand != "" {
				require.Equal(t, want.shorthand, got.Shorthand, "its shorthand")
			}
		})
	}
}
