// Package probe reports what each endpoint of an etcd cluster can do. It only reads.
package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
)

const roundTrips = 9

// Endpoint is what was found at one endpoint.
type Endpoint struct {
	Endpoint    string `json:"endpoint"`
	Version     string `json:"version,omitempty"`
	WatchList   bool   `json:"watchList"`
	RangeStream bool   `json:"rangeStream"`
	// ProgressMillis is the median round trip of a progress request. None is
	// sent to an etcd that is too old.
	ProgressMillis float64 `json:"progressRoundTripMillis,omitempty"`
	Error          string  `json:"error,omitempty"`
}

// Report is what was found in a cluster.
type Report struct {
	Endpoints []Endpoint `json:"endpoints"`
	// WatchList says whether a cache on these endpoints serves watch-lists.
	WatchList bool   `json:"watchList"`
	Reason    string `json:"reason,omitempty"`
}

// Run probes each endpoint, and reads only under a prefix, as a server does. It
// fails only for a transport that cannot be set up.
func Run(ctx context.Context, transport storagebackend.TransportConfig, prefix string) (Report, error) {
	// It need not have any key.
	directory := path.Join("/", prefix, "freshet-probe") + "/"
	report := Report{Endpoints: make([]Endpoint, len(transport.ServerList))}
	var probing sync.WaitGroup
	defer probing.Wait()
	for i, server := range transport.ServerList {
		one := transport
		one.ServerList = []string{server}
		client, err := etcdconn.Dial(one)
		if err != nil {
			return Report{}, err
		}
		probing.Go(func() {
			defer func() { _ = client.Close() }()
			found := &report.Endpoints[i]
			found.Endpoint = server
			if err := found.probe(ctx, client.Client, directory); err != nil {
				found.Error = err.Error()
			}
		})
	}
	probing.Wait()

	versions := map[string]string{}
	for _, e := range report.Endpoints {
		if e.Version != "" {
			versions[e.Endpoint] = e.Version
		}
	}
	verdict := feature.ForEtcd(versions)
	report.WatchList = verdict.State == feature.Supported
	report.Reason = verdict.Reason
	dropsProgress := func(e Endpoint) bool { return e.Error == etcdconn.ErrDropsProgress.Error() }
	if report.WatchList && slices.ContainsFunc(report.Endpoints, dropsProgress) {
		report.WatchList = false
		report.Reason = etcdconn.ErrDropsProgress.Error()
	}
	if report.WatchList && !slices.ContainsFunc(report.Endpoints, func(e Endpoint) bool { return e.WatchList }) {
		report.WatchList = false
		report.Reason = "no endpoint answered a progress request"
	}
	return report, nil
}

func (e *Endpoint) probe(ctx context.Context, client *clientv3.Client, directory string) error {
	member, err := etcdconn.Ask(ctx, client, e.Endpoint)
	if member.Version == "" {
		return err
	}
	e.Version = member.Version
	if err != nil {
		return err
	}
	e.RangeStream = streamsRanges(ctx, client, directory)
	if member.TooOld() {
		return nil
	}
	median, err := measureProgress(ctx, client, directory)
	if errors.Is(err, etcdconn.ErrDropsProgress) {
		return err
	}
	// A server that may not read there would not try to. It goes by the version.
	if errors.Is(rpctypes.Error(err), rpctypes.ErrPermissionDenied) {
		e.WatchList = true
		return fmt.Errorf("progress requests were not tried, as etcd's user may not read %s: give its prefix in --etcd-prefix", directory)
	}
	if err != nil {
		return fmt.Errorf("requesting progress: %w", err)
	}
	e.WatchList = true
	e.ProgressMillis = float64(median.Microseconds()) / 1000
	return nil
}

// streamsRanges asks for a range of the kind that a store does. A failure says
// nothing about watch-list, so it does not end the probe.
func streamsRanges(ctx context.Context, client *clientv3.Client, directory string) bool {
	all := &pb.RangeRequest{Key: []byte(directory), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(directory))}
	stream, err := pb.NewKVClient(client.ActiveConnection()).RangeStream(ctx, all)
	for err == nil {
		_, err = stream.Recv()
	}
	return errors.Is(err, io.EOF)
}

func measureProgress(ctx context.Context, client *clientv3.Client, key string) (time.Duration, error) {
	scratch, err := etcdconn.OpenScratch(ctx, client, key)
	if err != nil {
		return 0, err
	}
	defer scratch.Close()
	took := make([]time.Duration, roundTrips)
	for i := range took {
		took[i], err = scratch.RoundTrip()
		if err != nil {
			return 0, err
		}
	}
	slices.Sort(took)
	return took[len(took)/2], nil
}

// WriteTable prints the report for a person.
func (r Report) WriteTable(out io.Writer) error {
	yes := map[bool]string{true: "yes", false: "no"}
	rows := []string{"ENDPOINT\tVERSION\tWATCH-LIST\tRANGESTREAM\tPROGRESS RTT"}
	for _, e := range r.Endpoints {
		row := []string{e.Endpoint, e.Version, yes[e.WatchList], yes[e.RangeStream], "-"}
		if e.Version == "" {
			row = []string{e.Endpoint, "-", "-", "-", "-"}
		} else if e.ProgressMillis > 0 {
			row[4] = fmt.Sprintf("%.2f ms", e.ProgressMillis)
		}
		if e.Error != "" {
			row = append(row, e.Error)
		}
		rows = append(rows, strings.Join(row, "\t"))
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	if _, err := fmt.Fprintln(table, strings.Join(rows, "\n")); err != nil {
		return err
	}
	return table.Flush()
}
